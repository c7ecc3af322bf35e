defaults:
  - kfold
  - _self_

folds: 3
