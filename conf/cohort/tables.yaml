defaults:
  - /shared/reader@_here_
  - _self_

_target_: riskbench.cohorts.tables.read_tables
path: ???
