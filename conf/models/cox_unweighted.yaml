# @package models.cox_unweighted
defaults:
  - cox@_here_
  - _self_

weighted: false
