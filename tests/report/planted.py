"""A cohort with a small count wherever a report could disclose one, and its results."""

from functools import cache

import numpy as np
import pandas as pd

from riskbench import Metrics, Study, evaluate
from riskbench.cohorts.tables import from_tables
from riskbench.design import protocols
from riskbench.design.weights import ColumnWeights
from riskbench.report import RunMetadata
from tests.toy_models import Formula, make_column_model

PERSON_COUNT = 1507
IDS = [f"{7_351_000 + row}" for row in range(PERSON_COUNT - 1)] + ["quillfeather"]
PRIVATE_PATH = "/home/someone/project_4711"
MARKUP = ["<b>x</b>", "$a_b$", "=1+1", "../x"]
#: The second and third differ by few cases, and few people are above the last.
THRESHOLDS = (0.2, 0.5, 0.51, 0.999)
CONFIG = {
    "cohort": {"_target_": "riskbench.read_tables", "path": PRIVATE_PATH},
    "eligibility": {
        "_target_": "riskbench.Eligibility",
        "filter": {"id": IDS[:3], "sex": "female", "site": ["tiny", "east"]},
        "withdrawn": "left.csv",
    },
    "models": {"sharp": {"_target_": "my.Sharp", "skip": [IDS[4]], "api_key": "hunter2"}},
    "split": {"_target_": "riskbench.KFold", "folds": 5},
    "seed": 0,
}
PROTOCOLS = (
    protocols.recruitment(),
    protocols.static(),
    protocols.dynamic(2),
    protocols.rolling(2),
    protocols.washout_months([3], [10]),
    protocols.washout_first_year(),
    protocols.washout_years([0, 1], [1]),
)


class PrivateNoteModel(Formula):
    """A model whose notes contain a small count, ids and a path."""

    def fit(self, train, context):
        super().fit(train, context)
        context.note(
            f"Dropped 7 people, such as {IDS[9]} and {IDS[-1]}, from {PRIVATE_PATH}/x.csv."
        )

    def shortfalls(self, history):
        return {"no measurement": history.people["risk_gaps"].isna().to_numpy()}


@cache
def build_cohort():
    """Return the cohort with planted small counts.

    `rare` has 13 cases, and `early` has 9 after its first year. One site has 11 people, and another
    has 5 cases of `common`. `risk_gaps` is missing for 6 people, and 4 have `common` at
    recruitment.
    """
    random, rows = np.random.default_rng(0), np.arange(PERSON_COUNT)
    hazard = 0.05 * np.exp(random.normal(size=PERSON_COUNT))
    risk = -np.expm1(-10 * hazard)
    people = pd.DataFrame({"id": IDS, "sex": np.where(rows % 2, "male", "female")})
    people = people.assign(
        recruitment_age=50.0,
        end_age=np.where(rows % 500 == 499, 50.5, 62),
        died=rows % 500 == 499,
        site=np.select([rows < 11, rows < 300, rows < 900], ["tiny", MARKUP[0], "east"], "west"),
        weight=random.uniform(0.5, 2, PERSON_COUNT),
        risk=risk,
        risk_blurred=(risk + random.uniform(size=PERSON_COUNT)) / 2,
        risk_gaps=np.where(rows % 250 == 100, np.nan, risk),
        risk_nickname=np.where(rows == 3, "zanzibar", "none given"),
    )
    common = random.exponential(1 / hazard)
    common[:300] = np.where(rows[:300] % 60 == 20, 3, 99)
    common[400:404] = -1
    early = np.select([rows % 20 == 1, rows % 170 == 2], [0.4, 5], 99)
    onsets = {"common": common, "early": early, "R1": np.where(rows % 116 == 7, 0.3, 99)}
    parts = [people.assign(code=code, age=50 + years) for code, years in onsets.items()]
    diagnoses = pd.concat(parts).query("age <= end_age")[["id", "code", "age"]]
    unknown_id_diagnoses = pd.DataFrame({"id": list("abcdefg"), "code": "R1", "age": 55})
    names = ["common", "early", "rare", *MARKUP]
    endpoints = pd.DataFrame({"endpoint": names, "code": [*onsets, *["common"] * 4]})
    covariates = [name for name in people if name.startswith("risk")]
    return from_tables(
        people, pd.concat([diagnoses, unknown_id_diagnoses]), endpoints, covariates=covariates
    )


@cache
def compute_results():
    """Return the result tables and the metadata of three models on the cohort."""
    models = {
        "blurred": make_column_model("risk_blurred"),
        "sharp": make_column_model("risk"),
        "gaps": PrivateNoteModel(lambda history: history.people["risk_gaps"].to_numpy(float)),
    }
    metrics = Metrics(
        full=("auc", "observed_risk", "mean_risk", "oe_ratio", "brier", "coverage"),
        thresholds=THRESHOLDS,
    )
    study = Study(
        PROTOCOLS, weights=ColumnWeights("fit"), strata=["site"], metrics=metrics, device="cpu"
    )
    evaluation = evaluate(build_cohort(), models, study)
    return evaluation.tables, RunMetadata.from_run(build_cohort(), study, evaluation, [], CONFIG)
