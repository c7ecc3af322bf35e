# @package models.aladynoulli_paper
_target_: riskbench.models.aladynoulli.AladynoulliPaper
signatures: null
covariates: [sex, prs_*, pc_*]
max_pcs: 10
min_cases: 1
ages: null
epochs: 200
weighted: true
