# @package protocols.washout_years
_target_: riskbench.design.protocols.washout_years
years: [0, 1, 2]
landmarks: [1, 2, 3, 4, 5, 6, 7, 8, 9]
