_target_: riskbench.Metrics
headline: auc
censoring: cox
detailed: [recruitment]
full: [auc, auc_binary, auc_matched, c_index, brier, ipa, observed_risk, mean_risk, oe_ratio,
       cal_intercept, cal_slope, ici, coverage]
brief: [auc, observed_risk, mean_risk, oe_ratio]
thresholds: []  # clinical risk thresholds, such as [0.075,0.2]
