_target_: riskbench.design.participation.Participation
reference: null
variables: null
rate: 0.0434
use: both
decimal: null
