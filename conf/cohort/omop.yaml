defaults:
  - /shared/reader@_here_
  - /shared/recruitment@_here_
  - _self_

_target_: riskbench.cohorts.omop.read_omop
path: ???
diagnoses: null
# Whether the measurement map lists drugs as they are recorded, so that no vocabulary is required.
exact_drugs: false
