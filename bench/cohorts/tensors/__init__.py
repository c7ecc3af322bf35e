"""Cohort reader for ALADYNOULLI's input tensors."""

from riskbench.cohorts.tensors.cohort import read_tensors

__all__ = ["read_tensors"]
