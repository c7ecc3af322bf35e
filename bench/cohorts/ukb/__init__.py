"""Cohort reader for UK Biobank exports."""

from riskbench.cohorts.ukb.cohort import read_ukb

__all__ = ["read_ukb"]
