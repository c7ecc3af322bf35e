# @package models.stacked
# PCE, recalibrated. Add a part with '+models.stacked.parts.cox=${models.cox}', and drop one with
# '~models.stacked.parts.pce'.
defaults:
  - pce@parts.pce
  - _self_

_target_: riskbench.models.stacked.Stacked
columns: []
folds: 5
