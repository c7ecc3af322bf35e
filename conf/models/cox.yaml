# @package models.cox
_target_: riskbench.models.cox.Cox
covariates: [sex, family_history]
baseline: smooth
ties: efron
ridge: 0.0
score: risk
weighted: true
