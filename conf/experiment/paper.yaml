# @package _global_
# The paper's study design, except that the cut-off is strict.
defaults:
  - override /models: [aladynoulli_paper_30_to_81, cox, pce, prevent, gail]
  - override /protocols: [recruitment, static, washout_first_year]
  - override /split: batches
  - override /metrics: paper

death: censor
report:
  published: true
