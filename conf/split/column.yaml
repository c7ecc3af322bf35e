_target_: riskbench.design.splits.ColumnSplit
