defaults:
  - _self_
  - genetics: default
  - cohort@second_cohort: null
  # Last, so that an experiment can override any of the entries above.
  - config

analyses:
  _target_: riskbench.analyses.settings.Analyses
  only: null
  diseases: null
  event: null
  signature: null
  person: null
  carriers: null
  groups: null
  withhold: [prs_*, pc_*]
  clusters: 3
  pathways: 4
  by_kind: false
  batch_size: 10000
  refit_people: 100000

# Another saved fit to this cohort.
second_fit:
  _target_: riskbench.models.saved.Saved
  path: null
  prs: null
  pcs: null

# Another cohort, or a saved fit to one.
second_cohort: null
second_eligibility:
  _target_: riskbench.design.selection.Eligibility
  filter: null
  withdrawn: null
second_cohort_fit:
  _target_: riskbench.models.saved.Saved
  path: null
# The model that is fitted to the second cohort if all of `models` are saved fits.
second_cohort_model:
  _target_: riskbench.models.aladynoulli.Aladynoulli
  signatures: null
  direct_effects: false
  recalibrate: false
