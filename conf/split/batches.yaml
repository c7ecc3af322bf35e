_target_: riskbench.design.splits.Batches
size: 10000
group: null
