"""The data available to a model at prediction time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pandas as pd

from riskbench.core.arrays import Floats, Ints
from riskbench.data.events import Events
from riskbench.data.measurements import Measurements


@dataclass(frozen=True, eq=False)
class History:
    """What was known of each person at a cut-off, inclusive.

    Later records, the end of follow-up and death are absent, so they cannot leak by mistake.

    Attributes:
        offset: The cut-off, in years after each person's recruitment.
        people: One row per person, with `id`, `sex`, `recruitment_age`, `start_age` and the
            cohort's baseline columns, which date from recruitment even if `offset` is negative.
            `start_age` is at most the age at the cut-off. Where it is missing, a model that learns
            gets the estimate from its training people. Any other model gets NaN, and
            `recruitment_calendar_time` if the cohort has dates.
        diagnoses: First diagnoses up to the cut-off. Its `names` are only the codes that occur, so
            match codes by name, with `Events.select`.
        onsets: The endpoints that have occurred by the cut-off.
        measurements: Repeated measurements up to the cut-off. Its `names` too are only those that
            occur. `MeasurementFeatures` encodes them.
    """

    offset: float
    people: pd.DataFrame
    diagnoses: Events
    onsets: Events
    measurements: Measurements

    def __repr__(self) -> str:
        return (
            f"<History: offset={self.offset:g}, people={len(self):,}, "
            f"codes={len(self.diagnoses.names):,}, "
            f"measurement_names={len(self.measurements.names):,}>"
        )

    def __len__(self) -> int:
        return len(self.people)

    @cached_property
    def age(self) -> Floats:
        """Each person's age at the cut-off, in years, shape (person_count,)."""
        return self.people["recruitment_age"].to_numpy(float) + self.offset

    def take(self, rows: Ints) -> Self:
        """Return the history of the people at the distinct indices `rows`, in that order."""
        return replace(
            self,
            people=self.people.iloc[rows].reset_index(drop=True),
            diagnoses=self.diagnoses.take(rows),
            onsets=self.onsets.take(rows),
            measurements=self.measurements.take(rows),
        )
