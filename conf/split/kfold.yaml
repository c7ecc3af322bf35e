_target_: riskbench.design.splits.KFold
folds: 5
group: null
