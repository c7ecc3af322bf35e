"""Detection of duplicated records: the same data under different ids.

Equal records are duplicates only if the match is too improbable to be chance. In coarse data,
such as whole years of age with few diagnoses, unrelated people have equal records too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.hashing import Hashes, hash_labels
from riskbench.data.cohort import Cohort
from riskbench.data.events import Events

#: Ages and measurements are compared to 0.001. For an age, that is less than one day.
STEPS_PER_UNIT = 1000
FALSE_DISCOVERY_RATE = 0.01
#: A cohort duplicated in bulk shows an excess of matches even if no single one is significant.
#: These margins are wide because the probabilities ignore dependence between diagnoses.
MIN_EXCESS_COUNT, MIN_EXCESS_RATIO, MIN_EXCESS_SHARE = 20, 5, 0.1
#: More equal records than this are default values, not copies of one person.
MAX_COPY_COUNT = 50
CORE_COLUMNS = ("sex", "recruitment_age", "end_age", "died")


def find_duplicates(cohort: Cohort) -> Ints:
    """Return a label per person, shared by duplicated records, and -1 for all other people."""
    labels = np.full(len(cohort), -1)
    hashes = hash_columns(cohort.people, CORE_COLUMNS)
    if not pd.Series(hashes).duplicated().any():
        return labels
    hashes += hash_diagnoses(cohort.diagnoses) + hash_diagnoses(cohort.onsets)
    rows = np.flatnonzero(pd.Series(hashes).duplicated(keep=False))
    columns = cohort.baseline_columns
    hashes[rows] += hash_columns(cohort.people.take(rows), columns)
    distinct_hashes, first_rows, sizes = np.unique(hashes, return_index=True, return_counts=True)
    is_match = (sizes > 1) & (sizes <= MAX_COPY_COUNT)
    if not is_match.any():
        return labels
    distinct = replace(cohort, records=None).take(first_rows)
    counts = np.full(len(distinct), len(cohort))
    is_duplicate = select_significant_matches(
        distinct, is_match, columns, counts, FALSE_DISCOVERY_RATE
    )
    return pd.Index(distinct_hashes[is_duplicate]).get_indexer(pd.Index(hashes))


def select_significant_matches(
    cohort: Cohort, is_match: Bools, columns: Sequence[str], candidate_counts: Ints, rate: float
) -> Bools:
    """Return which of the records marked in `is_match` were not matched by chance.

    Each record of `cohort` was compared with `candidate_counts` others, on `CORE_COLUMNS`, the
    covariates in `columns` and the diagnoses. Its p-value is the expected number of chance matches.
    A match is significant by the Benjamini-Hochberg procedure at the false discovery rate `rate`,
    or if the records at least as rare are matched far more often than expected.
    """
    log_probability = _estimate_diagnoses_log_probability(cohort)
    for frequency in _estimate_field_frequencies(cohort, columns):
        log_probability += np.log(frequency)
    p_values = np.minimum(candidate_counts * np.exp(log_probability), 1)
    order = np.lexsort((is_match, p_values))
    sorted_p_values, match_counts = p_values[order], np.cumsum(is_match[order])
    is_rejected = is_match[order] & (sorted_p_values <= rate * match_counts / len(cohort))
    is_excess = (
        (sorted_p_values < 1)
        & (match_counts >= MIN_EXCESS_COUNT)
        & (match_counts >= MIN_EXCESS_RATIO * np.cumsum(sorted_p_values))
        & (match_counts >= MIN_EXCESS_SHARE * np.arange(1, len(cohort) + 1))
    )
    return is_match & (p_values <= sorted_p_values[is_rejected | is_excess].max(initial=-1))


def hash_columns(people: pd.DataFrame, columns: Sequence[str]) -> Hashes:
    """Return a hash of each person's values in `columns`. Hashes of disjoint columns are summed."""
    hashes = np.zeros(len(people), np.uint64)
    name_hashes = hash_labels(pd.Series(columns, dtype=object), 0, "column")
    for name, name_hash in zip(columns, name_hashes, strict=True):
        column = people[name]
        if pd.api.types.is_numeric_dtype(column):
            values = _hash_numbers(column.to_numpy(float, na_value=np.nan))
        else:
            codes, levels = pd.factorize(column)
            level_hashes = hash_labels(pd.Series(levels, dtype=object), 0, "level")
            values = np.append(level_hashes, np.uint64(0))[codes]
        hashes += pd.util.hash_array(values + name_hash)
    return hashes


def hash_diagnoses(diagnoses: Events) -> Hashes:
    """Return a hash of each person's set of (code, age) pairs; 0 for the empty set."""
    code_hashes = hash_labels(pd.Series(diagnoses.names, dtype=object), 0, "code")
    pair_hashes = pd.util.hash_array(code_hashes[diagnoses.kind] + _hash_numbers(diagnoses.age))
    hashes = np.zeros(diagnoses.n_people, np.uint64)
    np.add.at(hashes, diagnoses.person, pair_hashes)
    return hashes


def _hash_numbers(values: Floats) -> Hashes:
    steps = np.round(values.astype(float) * STEPS_PER_UNIT) + 0.0  # -0.0 becomes 0.0
    return pd.util.hash_array(np.where(np.isnan(steps), np.inf, steps))


def _estimate_frequencies(values: NDArray[Any]) -> Floats:
    """Return the probability of each value: empirical, or Good-Turing if it occurs once."""
    codes, _ = pd.factorize(values)
    counts = np.bincount(codes)
    singleton_count, doubleton_count = np.bincount(counts, minlength=3)[1:3].tolist()
    adjusted_count = min(1, (2 * doubleton_count + 1) / max(singleton_count, 1))
    return np.where(counts == 1, adjusted_count, counts)[codes] / len(values)


def _estimate_age_frequencies(ages: Floats, recruitment_ages: Floats) -> Floats:
    """Return the larger of the frequencies of each age and of its time since recruitment.

    Either can be fixed by design, as with censoring at age 80 or after 10 years.
    """
    by_age, by_time = (
        _estimate_frequencies(_hash_numbers(values)) for values in (ages, ages - recruitment_ages)
    )
    return np.maximum(by_age, by_time)


def _estimate_field_frequencies(cohort: Cohort, columns: Sequence[str]) -> Iterator[Floats]:
    """Yield each person's frequency for each block of the people table.

    Baseline values and the end of follow-up are taken as independent. So are demographics and
    covariates, but only for a combination too rare to have an empirical frequency.
    """
    demographics = hash_columns(cohort.people, ["sex", "recruitment_age"])
    covariates = hash_columns(cohort.people, columns)
    joint = _estimate_frequencies(demographics + covariates)
    product = _estimate_frequencies(demographics) * _estimate_frequencies(covariates)
    yield np.where(joint > 1 / len(cohort), joint, product)
    yield _estimate_age_frequencies(cohort.column("end_age"), cohort.column("recruitment_age"))


def _estimate_diagnoses_log_probability(cohort: Cohort) -> Floats:
    """Return the log-probability of each person's diagnoses.

    Codes recorded at the same age are dependent, so only the rarest of them counts. A diagnosis
    at the end of follow-up adds no information about age.
    """
    events = cohort.diagnoses
    if not len(events):
        return np.zeros(len(cohort))
    by_age = _estimate_age_frequencies(events.age, cohort.column("recruitment_age")[events.person])
    by_age[events.age >= cohort.column("end_age")[events.person]] = 1
    frequency = by_age * events.count_people()[events.kind] / len(cohort)
    encounter, keys = pd.factorize(_hash_numbers(events.age) + events.person.astype(np.uint64))
    rarest, person = np.ones(len(keys)), np.zeros(len(keys), np.int64)
    np.minimum.at(rarest, encounter, frequency)
    person[encounter] = events.person
    return np.bincount(person, np.log(rarest), len(cohort)).astype(float)
