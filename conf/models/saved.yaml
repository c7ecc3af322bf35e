# @package models.saved
_target_: riskbench.models.saved.Saved
path: ???
prs: null
pcs: null
unrecorded: []
imports: []
