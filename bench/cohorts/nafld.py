"""The NAFLD cohort: 17,549 real people of Olmsted County (Allen et al., Hepatology 2018)."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from riskbench.cohorts.tables.cohort import from_tables
from riskbench.core.errors import UserError
from riskbench.data.cohort import Cohort, CohortSource
from riskbench.io.dates import DAYS_PER_YEAR

LOOKBACK_YEARS = 10
NOTES = (
    "Each person with NAFLD was matched to about four without, so rates are not a population's.",
    "Ages are given in whole years: recruitment is put half a year later, and records are taken "
    "to start ten years before it.",
    "The source's total cholesterol and diastolic blood pressure are copies of its HDL cholesterol "
    "and systolic blood pressure, and are not read.",
    "The FIB-4 index is recorded only when it is elevated.",
)
MEASUREMENT_NAMES = {"hdl": "hdl_mgdl", "sbp": "sbp_mmhg", "smoke": "smoker", "fib4": "fib4"}


def read_nafld(
    join: Sequence[str] = (),
    covariates: Sequence[str] = (),
    missing_codes: Mapping[str, Sequence[float]] | None = None,
    people_subset: bool = False,
    encoding: str = "utf-8",
    endpoints: pd.DataFrame | str | Path | None = None,
) -> Cohort:
    """Return the people of the `survival` package's `nafld1`, with diagnoses from `nafld3`.

    The measurements are from `nafld2`. The code `nafld` is not an endpoint, since cases have it
    on the day of recruitment. The parameters are those of `ReaderSettings`.

    Raises:
        UserError: `survival` is not installed.
    """
    try:
        from survival.datasets import load_nafld1, load_nafld2, load_nafld3
    except ImportError as error:
        raise UserError(
            "cohort=nafld reads its data from the package survival, which is not installed. "
            "Run: pip install survival==2.0.0 (riskbench's extra 'nafld'), on Python 3.14, since "
            "it has no build for 3.15."
        ) from error
    subjects, events = pd.DataFrame(load_nafld1()), pd.DataFrame(load_nafld3())

    recruitment_age = subjects["age"] + 0.5
    people = pd.DataFrame(
        {
            "id": subjects["id"],
            "sex": subjects["male"].map({0: "female", 1: "male"}),
            "recruitment_age": recruitment_age,
            "start_age": recruitment_age - LOOKBACK_YEARS,
            "end_age": recruitment_age + subjects["futime"] / DAYS_PER_YEAR,
            "died": subjects["status"],
            "bmi": subjects["bmi"],
            "matched_set": subjects["case.id"],
        }
    )
    age_by_id = people.set_index("id")["recruitment_age"]
    events, tests = (
        rows.assign(age=rows["id"].map(age_by_id) + rows["days"] / DAYS_PER_YEAR)
        for rows in (events, pd.DataFrame(load_nafld2()))
    )
    diagnoses = events[["id", "age"]].assign(code=events["event"])
    tests["name"] = tests["test"].map(MEASUREMENT_NAMES)
    measurements = tests.loc[tests["name"].notna(), ["id", "name", "value", "age"]]
    endpoint_codes = sorted(set(events["event"]) - {"nafld"})
    if endpoints is None:
        endpoints = pd.DataFrame({"endpoint": endpoint_codes, "code": endpoint_codes})
    return from_tables(
        people,
        diagnoses,
        endpoints,
        measurements=measurements,
        source=CohortSource(
            "nafld",
            dropped_counts={"measurements that copy another test": len(tests) - len(measurements)},
            notes=NOTES,
        ),
        join=join,
        covariates=covariates,
        missing_codes=missing_codes,
        people_subset=people_subset,
        encoding=encoding,
    )
