"""Helpers shared by the simulators: setting validation, ids, visits and the diagnoses table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from riskbench.core.arrays import Floats, Ints
from riskbench.core.validation import validate_integer
from riskbench.io import limits


def validate_size_and_seed(n: int, seed: int) -> None:
    """Raise `UserError` unless `n` is a valid cohort size and `seed` a non-negative integer."""
    validate_integer("cohort.n", n, minimum=1, maximum=limits.PEOPLE.max_count)
    validate_integer("cohort.seed", seed, minimum=0)


def make_numbered_labels(prefix: str, count: int) -> list[str]:
    """Return `prefix` + 1 to `count`, zero-padded so that text order equals numeric order."""
    width = len(str(count))
    return [f"{prefix}{number:0{width}}" for number in range(1, count + 1)]


def build_diagnoses_table(
    people: pd.DataFrame, codes: Sequence[str], person: Ints, code_index: Ints, age: Floats
) -> pd.DataFrame:
    """Return a table whose row j gives person `person[j]` `codes[code_index[j]]` at `age[j]`."""
    return pd.DataFrame(
        {
            "id": _make_categorical(pd.Index(people["id"]), person),
            "code": _make_categorical(pd.Index(codes), code_index),
            "age": age,
        }
    )


def draw_visits(rng: np.random.Generator, people: pd.DataFrame, rate: float) -> tuple[Ints, Floats]:
    """Return the person index and age of visits from `start_age` to `end_age` of `people`.

    The visits are a Poisson process with `rate` per year, so those before a cut-off carry no
    information about the length of follow-up after it.
    """
    start_age = people["start_age"].to_numpy(float)
    years = people["end_age"].to_numpy(float) - start_age
    person = np.repeat(np.arange(len(people)), rng.poisson(rate * years))
    return person, start_age[person] + years[person] * rng.random(len(person))


def _make_categorical(names: "pd.Index[str]", indices: Ints) -> "pd.Categorical[str]":
    return pd.Categorical.from_codes(indices.astype(np.int64), names)
