defaults:
  - _self_
  - cohort: simulated
  - models: [aladynoulli, cox]
  - protocols: [recruitment]
  - split: kfold
  - weights: none
  - metrics: default
  - experiment: null
  - override hydra/job_logging: none

strata: []
death: compete
seed: 0
device: auto
save_predictions: [recruitment]
fold: null
skip_unsupported: false

cache:
  dir: outputs/cache

eligibility:
  _target_: riskbench.design.selection.Eligibility
  filter: null
  withdrawn: null

report:
  _target_: riskbench.disclosure.settings.ReportSettings
  hide_up_to: 20
  public_settings: []  # a plug-in's settings to export, such as [models.mine.penalty]
  published: false
  reference: null  # the model that the others are compared with, such as pce
  labels: null  # display names, such as {cox:'Age and sex',ASCVD:'Coronary disease'}

hydra:
  output_subdir: null
  hydra_logging:
    root: {level: WARNING}
    formatters: {simple: {format: "  Note: %(message)s"}}
  job:
    name: riskbench
  run:
    dir: outputs/runs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: outputs/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
