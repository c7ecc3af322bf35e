_target_: riskbench.cohorts.simulated.simulate
n: 10000
seed: ${seed}
diseases: 348
population: volunteers
join: []
covariates: []
