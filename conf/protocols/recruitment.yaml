# @package protocols.recruitment
_target_: riskbench.design.protocols.recruitment
horizons: [1, 10]
