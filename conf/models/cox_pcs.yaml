# @package models.cox_pcs
defaults:
  - cox@_here_
  - _self_

covariates: [sex, pc_*]
