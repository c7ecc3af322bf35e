# @package _global_
# The paper's Fig. 5 and its robustness checks: every protocol.
defaults:
  - override /models: [aladynoulli, cox, cox_pcs, cox_history, pce, prevent, gail]
  - override /protocols:
      [recruitment, static, dynamic, rolling, washout_months, washout_first_year, washout_years]
