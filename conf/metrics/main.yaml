defaults:
  - default
  - _self_

full: [auc, observed_risk, mean_risk, oe_ratio]
