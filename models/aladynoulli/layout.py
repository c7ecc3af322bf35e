"""The estimators' shared settings, and a model's dimensions as derived from its training set."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from riskbench import (
    TIME_TOLERANCE,
    Bools,
    Cohort,
    Covariates,
    Floats,
    History,
    UserError,
    hash_to_uniform,
    normalize_column_name,
    select_covariate_columns,
    validate_integer,
    validate_list,
)
from riskbench.models.aladynoulli.age_grid import AgeGrid
from riskbench.models.aladynoulli.records import RiskRecords

MAX_DISEASES = 5000
#: A saved fit lists the levels of text covariates, so a rarer one could identify a person.
MIN_LEVEL_COUNT = 5


@dataclass(frozen=True)
class EstimatorSettings:
    """The validated settings of both estimators. `AladynoulliPaper` documents each."""

    signatures: int | None
    covariates: Sequence[str]
    min_cases: int
    ages: Sequence[float] | None
    max_pcs: int | None = None

    def __post_init__(self) -> None:
        if self.signatures is not None:
            validate_integer("signatures", self.signatures, 1, 200)
        if self.max_pcs is not None:
            validate_integer("max_pcs", self.max_pcs, 0)
        validate_integer("min_cases", self.min_cases)
        validate_list("covariates", self.covariates, str)
        match self.ages:
            case None:
                pass
            case [int() | float() as first, int() | float() as last] if 0 <= first < last <= 150:
                pass
            case _:
                raise UserError(
                    f"ages must be two ages from 0 to 150 in increasing order, such as [30,82], "
                    f"not {self.ages!r}."
                )

    @property
    def max_age(self) -> float:
        """The upper bound of `ages` in years, or inf if `ages` is None."""
        return self.ages[1] if self.ages else np.inf

    def validate_columns(self, cohort: Cohort) -> None:
        """Raise `UserError` if `covariates` names a column that `cohort` lacks."""
        select_covariate_columns(self.covariates, cohort.people.columns)

    def list_excess_pcs(self, columns: Iterable[str]) -> list[str]:
        """Return the selected `pc_*` `columns` after the first `max_pcs`, in numeric order.

        A column that `covariates` names in full is never in excess.
        """
        if self.max_pcs is None:
            return []
        selected = select_covariate_columns(self.covariates, columns)
        pcs = select_covariate_columns(["pc_*"], selected)
        pcs.sort(key=lambda name: list(map(int, re.findall(r"\d+", name))))
        named = set(map(normalize_column_name, self.covariates))
        return [name for name in pcs[self.max_pcs :] if normalize_column_name(name) not in named]

    def compute_stop_ages(self, train: Cohort) -> Floats:
        """Return each person's exit age for fitting the signatures, capped at `max_age`."""
        return np.minimum(train.compute_common_end_ages(), self.max_age)


@dataclass(frozen=True, eq=False)
class ModelLayout:
    """The dimensions and labels of a model.

    Attributes:
        diseases: The modelled codes, sorted.
        signatures: Number of signatures, excluding the healthy one.
        bands: The age grid.
        covariates: The covariates' encoding and standardisation.
    """

    diseases: tuple[str, ...]
    signatures: int
    bands: AgeGrid
    covariates: Covariates

    @classmethod
    def from_cohort(cls, train: Cohort, settings: EstimatorSettings, band_years: float) -> Self:
        """Derive the layout from `train`, with age bands `band_years` wide.

        Raises:
            UserError: If no code or more than `MAX_DISEASES` codes reach `min_cases`, or no
                diagnosis lies within `ages`.
        """
        diseases = tuple(sorted(train.diagnoses.drop_rare_names(settings.min_cases).names))
        if not 0 < len(diseases) <= MAX_DISEASES:
            raise UserError(
                f"{len(diseases):,} codes have at least min_cases={settings.min_cases} cases among "
                f"{len(train):,} training people, and ALADYNOULLI takes 1 to {MAX_DISEASES:,}. "
                "Change min_cases, or group the codes."
            )
        signature_count = settings.signatures or min(20, max(4, -(-len(diseases) // 4)))
        min_age, max_age = settings.ages or _find_age_range(train)
        ages = train.diagnoses.age
        if settings.ages and not ((min_age < ages) & (ages <= max_age)).any():
            raise UserError(f"No diagnosis falls within ages=[{min_age:g},{max_age:g}].")
        return cls(
            diseases=diseases,
            signatures=min(signature_count, len(diseases)),
            bands=AgeGrid.from_range(min_age, max_age, band_years),
            covariates=Covariates.learn(
                train.people.drop(columns=settings.list_excess_pcs(train.people.columns)),
                settings.covariates,
                max(settings.min_cases, MIN_LEVEL_COUNT),
            ),
        )

    def build_records(
        self, source: Cohort | History, stop: Floats, died: Bools | None = None
    ) -> RiskRecords:
        """Return records of the modelled diseases up to the ages in `stop`.

        With the per-person mask `died`, death is added as the last row.
        """
        records = RiskRecords.from_people(
            source.people, source.diagnoses.select(self.diseases), stop, self.bands
        )
        if died is None:
            return records
        return records.with_death(source.people["recruitment_age"].to_numpy(float), died)


def shuffle_cohort(cohort: Cohort, seed: int) -> Cohort:
    """Return `cohort` ordered by a hash of id and `seed`, whatever its input order."""
    return cohort.take(np.argsort(hash_to_uniform(cohort.people["id"], seed, "aladynoulli")))


def _find_age_range(train: Cohort) -> tuple[float, float]:
    """Return the lower and upper bounds of the age grid, in years.

    The lower is the first recruitment age or, if earlier, a year before the first incident case.
    `start_age` only limits it, since records often begin at birth.
    """
    events = train.diagnoses
    incident = events.age > train.column("start_age")[events.person] + TIME_TOLERANCE
    first = events.age[incident].min(initial=train.column("recruitment_age").min() + 1) - 1
    first_start_age, last_end_age = train.column("start_age").min(), train.column("end_age").max()
    return float(max(first, first_start_age)), float(last_end_age)
