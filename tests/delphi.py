"""The synthetic life histories published with Delphi (Shmatko et al., Nature 2025) as a cohort."""

import gzip

import numpy as np
import pandas as pd

from riskbench import CohortSource
from riskbench.cohorts.coding.phecodes import load_paper_endpoints
from riskbench.cohorts.tables import from_tables

LAST_AGE = 80


def read_delphi_tables(shared, seed=0):
    """Return the people, diagnoses and endpoints tables.

    Recruitment is at a seeded age from 40 to 70, for those alive then. `split` follows the authors'
    two files. The endpoints are those of the paper that three-character codes can define.
    """
    directory = shared / "cohorts" / "delphi_synthetic"
    labels = np.array((directory / "labels.csv").read_text(encoding="utf-8").splitlines())
    tables = []
    for name, split in (("train", "train"), ("val", "test")):
        triples = np.frombuffer(gzip.decompress((directory / f"{name}.bin.gz").read_bytes()), "<u4")
        person, day, token = triples.reshape(-1, 3).T
        label = labels[token + 1]
        tables.append(
            pd.DataFrame({"id": person, "age": day / 365.25, "label": label, "split": split})
        )
    rows = pd.concat(tables)

    people = rows[rows["label"].isin(["Female", "Male"])].drop_duplicates("id").set_index("id")
    people = people[["label", "split"]].rename(columns={"label": "sex"})
    death = rows[rows["label"] == "Death"].groupby("id")["age"].min().reindex(people.index)
    people["recruitment_age"] = np.random.default_rng(seed).uniform(40, 70, len(people))
    people["end_age"], people["died"] = death.fillna(LAST_AGE), death.notna()
    people = people[people["end_age"] > people["recruitment_age"]].reset_index()

    rows["code"] = rows["label"].str.extract(r"^([A-Z]\d\d) ")[0]
    diagnoses = rows.loc[
        rows["code"].notna() & rows["id"].isin(people["id"]), ["id", "code", "age"]
    ]
    mapping = pd.read_csv(shared / "cohorts" / "phecode12" / "phecode_icd10.csv.gz", dtype=str)
    endpoints = load_paper_endpoints().merge(mapping, left_on="code", right_on="PheCode")
    endpoints = endpoints[endpoints["ICD10"].isin(diagnoses["code"])]
    endpoints = endpoints[["endpoint", "ICD10", "sex"]].rename(columns={"ICD10": "code"})
    return people, diagnoses, endpoints.drop_duplicates()


def read_delphi_cohort(shared, seed=0):
    """Return the cohort built from `read_delphi_tables`."""
    return from_tables(
        *read_delphi_tables(shared, seed), source=CohortSource("delphi", simulated=True)
    )
