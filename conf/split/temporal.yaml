_target_: riskbench.design.splits.Temporal
date: null
quantile: 0.7
group: null
