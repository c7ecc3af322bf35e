# @package models.aladynoulli_unweighted
defaults:
  - aladynoulli@_here_
  - _self_

weighted: false
