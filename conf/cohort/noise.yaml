_target_: riskbench.cohorts.noise.noise
n: 10000
seed: ${seed}
diseases: 20
hazard: 0.04
join: []
covariates: []
