"""Cohort reader for exports of the OMOP common data model."""

from riskbench.cohorts.omop.cohort import read_omop

__all__ = ["read_omop"]
