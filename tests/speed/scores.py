"""The clinical scores' speed on a million people."""

from collections.abc import Callable
from functools import partial
from time import process_time
from timeit import repeat

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from riskbench.models.scores import gail_risk, pce_risk, prevent_risk


def run_benchmarks(
    dense_epoch_seconds, person_count: int = 1_000_000
) -> list[tuple[str, float, float]]:
    """Return rows of (name, CPU seconds per million people, limit)."""
    people = _simulate_people(person_count)
    scores = {
        "PCE": partial(pce_risk, people),
        "PREVENT": partial(prevent_risk, people, outcome="ascvd"),
        "PREVENT, full": partial(prevent_risk, people, variant="full"),
        "Gail": partial(gail_risk, people, 10),
    }
    with threadpool_limits(1):
        score_seconds = {name: _measure_cpu_seconds(score) for name, score in scores.items()}
    return [
        (f"{name}: seconds a million people", elapsed * 1e6 / person_count, 1.0)
        for name, elapsed in score_seconds.items()
    ]


def _simulate_people(person_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    continuous_ranges = {
        "age": (40, 79),
        "total_chol_mgdl": (130, 320),
        "hdl_mgdl": (20, 100),
        "sbp_mmhg": (90, 200),
        "egfr": (15, 140),
        "bmi": (19, 39),
        "uacr_mg_g": (1, 300),
        "hba1c_pct": (4.5, 10),
    }
    integer_ranges = {
        **dict.fromkeys(("bp_treated", "statin", "smoker", "diabetes"), (0, 2)),
        **dict.fromkeys(("n_biopsies", "n_relatives"), (0, 3)),
        "sdi_decile": (1, 11),
        "age_menarche": (10, 17),
        "age_first_birth": (18, 40),
    }
    labels = {"sex": ["female", "male"], "race": ["white", "black", "chinese"]}
    return pd.DataFrame(
        {name: rng.uniform(*limits, person_count) for name, limits in continuous_ranges.items()}
        | {name: rng.integers(*limits, person_count) for name, limits in integer_ranges.items()}
        | {
            name: rng.choice(np.array(levels, object), person_count)
            for name, levels in labels.items()
        }
    )


def _measure_cpu_seconds(call: Callable[[], object], repeats: int = 3) -> float:
    return min(repeat(call, timer=process_time, number=1, repeat=repeats))
