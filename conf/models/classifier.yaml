# @package models.classifier
_target_: riskbench.models.classifier.Classifier
estimator:
  _target_: riskbench.models.classifier.GradientBoosting
covariates: [sex, prs_*, pc_*, family_history*]
measurements: []
codes: null
scores: true
pooled: true
intervals: [1, 3, 6, 10, 15, 20, 30]
updates: [4, 8, 12, 16, 20, 24, 28]
recalibrate: true
weighted: true
