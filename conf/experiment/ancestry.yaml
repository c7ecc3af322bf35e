# @package _global_
# Models within each ancestry group, with and without principal components.
defaults:
  - override /models: [aladynoulli, aladynoulli_no_pcs, cox_pcs]

strata: [ancestry]
