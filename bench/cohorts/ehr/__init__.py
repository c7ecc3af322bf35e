"""Recruitment, demographics and codes in health-record databases (OMOP and MEDS)."""
