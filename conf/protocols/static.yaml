# @package protocols.static
_target_: riskbench.design.protocols.static
horizon: 10
