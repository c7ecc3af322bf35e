"""The features of a person at a landmark, in an interval of the time after it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from riskbench import TIME_TOLERANCE, Events, Floats, History, Ints
from riskbench.models.classifier.features import AGE_UNIT, HistoryFeatures

TIME_TERMS = ("age_squared", "landmark", "log_years", "first_interval")
#: A diagnosis is recent for this many years.
RECENT_YEARS = 1.0


class Terms(NamedTuple):
    """The features of some rows.

    Attributes:
        dense: Shape (row_count, term_count), as float32.
        codes: An indicator of each code and then of each recent code, (row_count, 2 x code_count).
    """

    dense: Floats
    codes: sparse.csr_array

    @classmethod
    def concatenate(cls, parts: Sequence["Terms"]) -> Self:
        """Return the rows of all `parts`, in order."""
        codes = sparse.csr_array(sparse.vstack([part.codes for part in parts], format="csr"))
        return cls(np.vstack([part.dense for part in parts]), codes)


@dataclass(frozen=True, eq=False)
class Design:
    """Encodes histories, and expands them to rows of a person and an interval.

    Attributes:
        features: The encoder of a history.
        edges: The edges of the intervals in years after the landmark, from 0.
        max_landmark: The last training landmark, in years after recruitment.
    """

    features: HistoryFeatures
    edges: Floats
    max_landmark: float

    @property
    def names(self) -> list[str]:
        """The name of each dense term."""
        return [*self.features.names, *TIME_TERMS]

    @property
    def midpoints(self) -> Floats:
        """The middle of each interval, in years after the landmark."""
        return (self.edges[:-1] + self.edges[1:]) / 2

    def encode_history(self, history: History) -> Terms:
        """Return one row per person. Only `expand_rows` completes the terms that depend on time."""
        time_terms = np.zeros((len(history), len(TIME_TERMS)), np.float32)
        time_terms[:, 1] = np.clip(history.offset, 0, self.max_landmark) / AGE_UNIT
        diagnoses = history.diagnoses.select(self.features.counted_codes)
        years_since = history.age[diagnoses.person] - diagnoses.age
        recent = diagnoses.filter_entries(years_since < RECENT_YEARS - TIME_TOLERANCE)
        codes = sparse.hstack([build_indicators(diagnoses), build_indicators(recent)], format="csr")
        return Terms(np.hstack([self.features(history), time_terms]), sparse.csr_array(codes))

    def expand_rows(self, encoded: Terms, rows: Ints, interval: Ints) -> Terms:
        """Return the terms of `rows` of `encoded`, each in the interval of index `interval`.

        A code counts as recent only in the first interval.
        """
        codes = encoded.codes[rows]
        is_late = np.repeat(interval > 0, np.diff(codes.indptr))
        codes.data[is_late & (codes.indices >= len(self.features.counted_codes))] = 0
        return Terms(self.expand_dense(encoded.dense, rows, interval), codes)

    def expand_dense(self, encoded: Floats, rows: Ints, interval: Ints) -> Floats:
        """Return the dense part of `expand_rows`. `age` becomes that at the interval's middle."""
        dense, years = encoded.take(rows, axis=0), self.midpoints[interval]
        dense[:, 0] += years / AGE_UNIT
        dense[:, -4] = dense[:, 0] ** 2 / 2
        dense[:, -2] = np.log(years / self.midpoints[0]) / 2
        dense[:, -1] = interval == 0
        return dense


def build_indicators(events: Events) -> sparse.csr_array:
    """Return whether each person has each name of `events`, shape (people, names), as float32."""
    indices = events.person.astype(np.int32), events.kind.astype(np.int32)
    shape = events.n_people, len(events.names)
    return sparse.csr_array((np.ones(len(events), np.float32), indices), shape)
