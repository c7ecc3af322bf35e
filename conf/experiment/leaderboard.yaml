# @package _global_
# Every built-in model that the cohort and the installation support, in three folds.
defaults:
  - override /models:
      - aladynoulli
      - aladynoulli_paper
      - cox
      - cox_history
      - classifier
      - transformer
      - lifelines
      - sksurv
      - tuned
      - pce
      - prevent
      - gail
      - stacked
      - oracle
  - override /split: thirds

skip_unsupported: true
