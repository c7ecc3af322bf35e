# @package _global_
# A fast configuration: two folds, and the main metrics only.
defaults:
  - override /split: halves
  - override /metrics: main
