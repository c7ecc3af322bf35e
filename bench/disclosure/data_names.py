"""The ids, codes and levels of a cohort that a report could name, and how many people have each."""

import re
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from riskbench.data.cohort import Cohort

WORD = re.compile(r"\w+")
# Integers under 1,000 are ids in many cohorts, and in a note they more often mean a count.
ID_CANDIDATE = re.compile(r"(?<![\w.-])(?!\d{1,3}(?![\w-]))\w[\w-]*|(?<=\.)[^\W\d][\w-]*")
# These levels name nothing, and are ordinary words of a note.
GENERIC_LEVELS = ("yes", "no", "none", "other", "unknown", "missing", "female", "male")


def find_ids(cohort: "Cohort", texts: Iterable[str]) -> list[str]:
    """Return the ids of the cohort's people that occur in `texts`."""
    candidates = {word for text in texts for word in ID_CANDIDATE.findall(text)}
    ids = cohort.people["id"]
    return ids[ids.isin(candidates)].tolist()


def count_named_people(cohort: "Cohort", texts: Collection[str]) -> dict[str, int]:
    """Return the number of people with each code or covariate level that `texts` may name.

    The count of a code is 0 if only people outside the study have it.
    """
    vocabulary = {word for text in texts for word in WORD.findall(text)}

    def is_named(name: str) -> bool:
        words = WORD.findall(name)
        return name in texts or (bool(words) and vocabulary.issuperset(words))

    counts: dict[str, int] = {}
    for column in cohort.baseline_columns:
        if not pd.api.types.is_numeric_dtype(values := cohort.people[column]):
            for level, count in values.value_counts().items():
                if str(level).lower() not in GENERIC_LEVELS and is_named(str(level)):
                    counts[str(level)] = max(int(count), counts.get(str(level), 0))
    # The name of an endpoint that the user defined does not come from the data.
    for endpoint in cohort.endpoints:
        counts.pop(endpoint.name, None)
    codes = zip(cohort.diagnoses.names, cohort.diagnoses.count_people().tolist(), strict=True)
    return counts | {code: count for code, count in codes if is_named(code)}
