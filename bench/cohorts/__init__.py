"""Cohort readers and simulators, all of which build their cohort with `tables.from_tables`."""
