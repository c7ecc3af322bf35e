_target_: riskbench.cohorts.paper_simulation.paper_simulation
n: 10000
seed: ${seed}
join: []
covariates: []
