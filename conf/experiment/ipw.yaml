# @package _global_
# Inverse probability weighted versus unweighted fits, both evaluated with the weights.
defaults:
  - override /models: [aladynoulli, aladynoulli_unweighted, cox, cox_unweighted]
  - override /weights: participation
