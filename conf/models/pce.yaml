# @package models.pce
_target_: riskbench.models.scores.Pce
endpoints: [Hard_ASCVD, ASCVD]
own_endpoints: [Hard_ASCVD]
variant: extended
out_of_range: reject
races: null
max_input_age: null
impute: false
diabetes_codes: []
