# @package models.lifelines
_target_: riskbench.models.adapters.Lifelines
estimator:
  _target_: lifelines.WeibullAFTFitter
covariates: [sex, family_history]
codes: []
measurements: []
weighted: true
formula: null
fit_arguments: {}
