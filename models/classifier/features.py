"""Dense numeric features of a `History`, without missing values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from riskbench import (
    Cohort,
    Covariates,
    Floats,
    History,
    MeasurementFeatures,
    match_patterns,
)
from riskbench.models.landmark import MIN_CODE_CASES

DEFAULT_COVARIATES = ("sex", "prs_*", "pc_*", "family_history*")
#: The features that count diagnoses, with the years before the cut-off that each covers.
LOOKBACK_YEARS = {"log_diagnoses": np.inf, "log_diagnoses_5y": 5.0, "log_diagnoses_1y": 1.0}
#: Without a list of `codes`, this many of the most frequent get an indicator.
FREQUENT_CODE_COUNT = 20
AGE_ORIGIN, AGE_UNIT = 60.0, 10.0
#: Standardised covariates are clipped to this many standard deviations from the mean.
MAX_DEVIATION = 8.0


@dataclass(frozen=True, eq=False)
class HistoryFeatures:
    """An encoder from a `History` to the features in `names`. Build it with `learn`.

    They are `age` at the cut-off, in decades from 60; log(1 + the number of diagnoses) over each
    of `LOOKBACK_YEARS`; the standardised covariates; an indicator for each of `codes`; and the
    terms of the measurements.

    Attributes:
        covariates: The encoder of baseline columns.
        measurements: The encoder of repeated measurements.
        counted_codes: The codes that count as diagnoses: those of `MIN_CODE_CASES` training people.
        codes: The codes that have an indicator.
    """

    covariates: Covariates
    measurements: MeasurementFeatures
    counted_codes: tuple[str, ...]
    codes: tuple[str, ...]

    @classmethod
    def learn(
        cls,
        train: Cohort,
        covariates: Sequence[str] = DEFAULT_COVARIATES,
        measurements: Sequence[str] | str = (),
        codes: Sequence[str] | None = None,
    ) -> Self:
        """Select and scale the features from the training people.

        Args:
            train: The training people.
            covariates: Baseline columns. In this and the other lists, a final `*` is a wildcard.
            measurements: Repeated measurements.
            codes: The diagnoses that get an indicator. None selects the `FREQUENT_CODE_COUNT`
                most frequent.

        Raises:
            UserError: If a covariate or a measurement is absent.
        """
        diagnoses = train.diagnoses.drop_rare_names(MIN_CODE_CASES)
        diagnoses = diagnoses.select(sorted(diagnoses.names))
        if codes is None:
            indices = np.argsort(-diagnoses.count_people(), kind="stable")[:FREQUENT_CODE_COUNT]
        else:
            indices = np.flatnonzero(match_patterns(codes, diagnoses.names))
        return cls(
            Covariates.learn(train.people, covariates),
            MeasurementFeatures.learn(train, measurements),
            diagnoses.names,
            tuple(diagnoses.names[index] for index in sorted(indices)),
        )

    @property
    def names(self) -> list[str]:
        """The name of each feature. That of a code's indicator is `code=<code>`."""
        indicators = [f"code={code}" for code in self.codes]
        return [
            "age",
            *LOOKBACK_YEARS,
            *self.covariates.names,
            *indicators,
            *self.measurements.names,
        ]

    def __call__(self, history: History) -> Floats:
        """Return the features at the cut-off, shape (person_count, len(names)), as float32."""
        diagnoses = history.diagnoses.select(self.counted_codes)
        selected = diagnoses.select(self.codes)
        indicators = np.zeros((len(history), len(self.codes)), np.float32)
        indicators[selected.person, selected.kind] = 1
        parts = [
            (history.age[:, None] - AGE_ORIGIN) / AGE_UNIT,
            np.log1p(diagnoses.count_recent(history.age, LOOKBACK_YEARS.values())),
            self.covariates(history.people).clip(-MAX_DEVIATION, MAX_DEVIATION),
            indicators,
            self.measurements(history),
        ]
        features = np.empty((len(history), len(self.names)), np.float32)
        return np.concatenate(parts, axis=1, out=features)
