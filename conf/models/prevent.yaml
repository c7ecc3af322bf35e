# @package models.prevent
_target_: riskbench.models.scores.Prevent
endpoints:
  Hard_ASCVD: ascvd
  ASCVD: ascvd
  Heart_Failure: heart_failure
  Stroke: stroke
own_endpoints: [Hard_ASCVD]
variant: base
out_of_range: reject
max_input_age: null
impute: false
diabetes_codes: []
