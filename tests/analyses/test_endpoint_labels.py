"""Analyses display an endpoint's label, and keep its name for files and settings."""

import pandas as pd

from riskbench.analyses.choices import Cases
from riskbench.cohorts.tables import from_tables


def test_only_built_in_endpoint_has_qualified_label():
    people = pd.DataFrame({"id": range(50), "sex": "female", "died": 0})
    people = people.assign(recruitment_age=50.0, end_age=62.0)
    diagnoses = people[["id"]][:30].assign(code="I63.9", age=55.0, vocabulary="ICD10")
    cohort = from_tables(people, diagnoses)
    endpoint, code = Cases.of("Stroke", cohort), Cases.of("I63", cohort)
    assert (endpoint.name, endpoint.label) == ("Stroke", "Stroke (ischaemic or TIA)")
    assert code.label == code.name
