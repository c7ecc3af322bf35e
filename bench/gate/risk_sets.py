"""Digests of each risk set's people and outcomes, which are stored only in the run directory."""

from typing import Any

import numpy as np
import pandas as pd

from riskbench.core.arrays import Floats, Ints
from riskbench.data.cohort import Cohort
from riskbench.data.eligibility import CENSORED, risk_set
from riskbench.design.splits import TRAIN_ONLY_FOLD
from riskbench.evaluation.evaluator import Study

#: By task and then by endpoint.
Digests = dict[str, dict[str, str]]

#: The key in `run.json` of each version of the digests, by the first letter of its checksums.
#: Version "r" has times in thousandths of a year, so rounding the input can change it. It is only
#: used to check the baselines that contain it.
DIGEST_KEYS = {"r": "risk_sets", "s": "risk_set_statuses"}
STEPS_PER_YEAR = 1000
#: Whole years of age are counted from this fraction of a year. Ages in days / 365.25 or months
#: are over 3e-4 from it, and rounding to six decimals never crosses it.
AGE_ORIGIN = 0.1235455
FOLLOWED_TO_HORIZON = 3


def build_gate_record(cohort: Cohort, study: Study) -> dict[str, Any]:
    """Return the entries of `run.json` that the gate needs: `censoring` and each of `DIGEST_KEYS`.

    The current digest covers each scored person's id and status at the horizon. It ignores row
    order, baseline columns, exact times and everything after the window.
    """
    scored = study.split(cohort, study.seed).fold != TRAIN_ONLY_FOLD
    # Sequential ids could be guessed, and with them the digest. Everyone's age and sex cannot.
    age = cohort.column("recruitment_age")
    timed_person_hashes = _hash_people(cohort, _count_steps(age))
    person_hashes = _hash_people(
        cohort, 2 * np.floor(age - AGE_ORIGIN).astype(np.int64) + cohort.is_male
    )
    windows = {task.window for task in study.tasks}
    digests = {version: {window: dict[str, str]() for window in windows} for version in DIGEST_KEYS}
    for window in windows:
        for endpoint in cohort.endpoints:
            at_risk = risk_set(cohort, endpoint, window, study.death, scored)
            rows, time = at_risk.rows, at_risk.time
            status = np.where(time <= window.length, at_risk.status, CENSORED)
            timed_status = 3 * _count_steps(np.minimum(time, window.length)) + status
            digests["r"][window][endpoint.name] = _sum_hashes(
                timed_person_hashes[rows], timed_status
            )
            status[(status == CENSORED) & (time >= window.length)] = FOLLOWED_TO_HORIZON
            digests["s"][window][endpoint.name] = _sum_hashes(person_hashes[rows], status)
    record: dict[str, Any] = {
        key: {task.name: digests[version][task.window] for task in study.tasks}
        for version, key in DIGEST_KEYS.items()
    }
    return record | {"censoring": study.metrics.censoring}


def _hash_people(cohort: Cohort, age_codes: Ints) -> Ints:
    columns = pd.DataFrame({"id": cohort.people["id"], "age": age_codes})
    return pd.util.hash_pandas_object(columns, index=False).to_numpy()


def _sum_hashes(person_hashes: Ints, outcome_codes: Ints) -> str:
    return f"{pd.util.hash_array(person_hashes ^ outcome_codes.astype(np.uint64)).sum():016x}"


def _count_steps(years: Floats) -> Ints:
    return np.round(years * STEPS_PER_YEAR).astype(np.int64)
