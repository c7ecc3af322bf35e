# @package protocols.washout_months
_target_: riskbench.design.protocols.washout_months
months: [1, 3, 6]
horizons: [1, 10]
