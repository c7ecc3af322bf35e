defaults:
  - default
  - _self_

headline: auc_binary
