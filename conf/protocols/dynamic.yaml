# @package protocols.dynamic
_target_: riskbench.design.protocols.dynamic
years: 10
