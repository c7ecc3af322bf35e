# @package _global_
# Sensitivity of discrimination to a washout of the most recent months and years of history.
defaults:
  - override /protocols: [recruitment, washout_months, washout_first_year, washout_years]
