defaults:
  - /shared/reader@_here_
  - _self_

_target_: riskbench.cohorts.tensors.read_tensors
path: ???
y: null
e: null
g: null
people: null
codes: null
rows: null
first_age: 30
recruitment_year: seen
followed_to_end: false
