"""Scoring of out-of-fold predictions against outcomes, into the result tables of a run."""
