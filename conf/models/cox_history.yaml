# @package models.cox_history
_target_: riskbench.models.cox.CoxHistory
covariates: [sex, prs_*, pc_*, family_history*]
measurements: []
min_cases: 5
patterns: 30
updates: [4, 8, 12, 16, 20, 24, 28]
recalibrate: true
weighted: true
