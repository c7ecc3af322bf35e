defaults:
  - /shared/reader@_here_
  - _self_

_target_: riskbench.cohorts.ukb.read_ukb
path: ???
# Each nation's censoring date for hospital records. It varies by release, so has no default.
censor:
  england: null
  scotland: null
  wales: null
# The start dates of those records. null means the start of 1997, 1981 and 1998.
records_start:
  england: null
  scotland: null
  wales: null
sources: null
# The end dates of the other sources. null means estimated from the source's records.
source_ends:
  death: {england: null, scotland: null, wales: null}
  cancer: {england: null, scotland: null, wales: null}
  first_occurrences: {england: null, scotland: null, wales: null}
fields: null
family_history: null
# Later visits: null skips invalid ones, with a note. true makes that an error, and false reads none.
read_measurements: null
