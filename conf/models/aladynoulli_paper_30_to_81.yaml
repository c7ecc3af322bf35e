# @package models.aladynoulli_paper_30_to_81
defaults:
  - aladynoulli_paper@_here_
  - _self_

ages: [30, 82]
