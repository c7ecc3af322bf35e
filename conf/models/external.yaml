# @package models.external
_target_: riskbench.models.external.External
path: ???
model: null
ignore_unknown_ids: false
ignore_unknown_endpoints: false
decimal: null
