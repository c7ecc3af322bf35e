# @package models.gail
_target_: riskbench.models.scores.Gail
endpoints: [Invasive_Breast_Cancer, Breast_Cancer]
own_endpoints: [Invasive_Breast_Cancer]
out_of_range: reject
races: null
max_input_age: null
impute: false
