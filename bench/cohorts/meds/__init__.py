"""Cohort reader for datasets in the Medical Event Data Standard (MEDS)."""

from riskbench.cohorts.meds.cohort import read_meds

__all__ = ["read_meds"]
