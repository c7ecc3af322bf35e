_target_: riskbench.design.weights.Unweighted
