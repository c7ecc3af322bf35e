# @package models.tuned
# By default, the ridge penalty of `cox`. For another model of the run:
# models.tuned.model=cox_history 'models.tuned.grid={patterns:[10,30]}'
_target_: riskbench.models.tuned.Tuned
model: null
grid: null
samples: null
metric: auc
folds: 3
endpoints: ["*"]
max_tasks: 12
max_people: 30000
seed: 0
