# @package models.aladynoulli
_target_: riskbench.models.aladynoulli.Aladynoulli
signatures: null
covariates: [sex, prs_*, pc_*, family_history*]
measurements: []
min_cases: 5
ages: null
band_years: 4
max_epochs: 200
tolerance: 0.00007
direct_effects: true
recalibrate: true
weighted: true
