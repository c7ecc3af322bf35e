# @package protocols.rolling
_target_: riskbench.design.protocols.rolling
years: 10
