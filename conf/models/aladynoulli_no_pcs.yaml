# @package models.aladynoulli_no_pcs
defaults:
  - aladynoulli@_here_
  - _self_

covariates: [sex, prs_*, family_history*]
