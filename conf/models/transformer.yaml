# @package models.transformer
_target_: riskbench.models.transformer.Transformer
covariates: [sex, prs_*, pc_*, family_history*]
measurements: []
min_cases: 5
width: 32
layers: 1
heads: 2
dropout: 0.1
regularization: 1.0
learning_rate: 0.02
max_epochs: 50
recalibrate: true
weighted: true
