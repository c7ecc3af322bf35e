"""Diagnosis codes, PheCode maps and endpoint definitions."""
