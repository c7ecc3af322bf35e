# @package protocols.washout_first_year
_target_: riskbench.design.protocols.washout_first_year
gap: 1
horizon: 10
