defaults:
  - config
  # Included regardless of `models`, to show whether the cohort has their inputs.
  - models/cox_pcs
  - models/pce
  - models/prevent
  - models/gail
  - _self_

save_tables: null
