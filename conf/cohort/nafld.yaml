_target_: riskbench.cohorts.nafld.read_nafld
endpoints: null
join: []
covariates: []
missing_codes: null
people_subset: false
encoding: utf-8
