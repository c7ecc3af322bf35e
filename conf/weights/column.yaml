_target_: riskbench.design.weights.ColumnWeights
use: both
