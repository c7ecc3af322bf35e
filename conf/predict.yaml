defaults:
  - _self_
  - config

explain: false  # true, or a list of endpoints
