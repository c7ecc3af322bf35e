"""Construction of a cohort from tables of people, diagnoses and endpoints."""

from riskbench.cohorts.tables.cohort import from_tables, read_tables

__all__ = ["from_tables", "read_tables"]
