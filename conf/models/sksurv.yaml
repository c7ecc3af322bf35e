# @package models.sksurv
_target_: riskbench.models.adapters.Sksurv
estimator:
  _target_: sksurv.ensemble.RandomSurvivalForest
  n_estimators: 40
  max_samples: 0.25
  min_samples_leaf: auto
covariates: [sex, family_history]
codes: []
measurements: []
weighted: true
