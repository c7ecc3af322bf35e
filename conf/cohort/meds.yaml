defaults:
  - /shared/reader@_here_
  - /shared/recruitment@_here_
  - _self_

_target_: riskbench.cohorts.meds.read_meds
path: ???
female_code: null
male_code: null
# The numeric codes outside the measurement map to read. null means all, if within the limit.
numeric_codes: null
