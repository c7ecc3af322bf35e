"""A cohort with its complete follow-up, and the views of it that models receive."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from textwrap import shorten
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from riskbench.core.arrays import TIME_TOLERANCE, Bools, Floats, Ints
from riskbench.core.columns import format_label, normalize_column_name
from riskbench.core.errors import UserError
from riskbench.data.endpoint import Endpoint
from riskbench.data.events import Events
from riskbench.data.history import History
from riskbench.data.measurements import Measurements
from riskbench.data.record_start import CALENDAR_COLUMN, RecordStart
from riskbench.data.records import CodedRecords
from riskbench.data.task import Task

RECRUITMENT_COLUMNS = ("id", "sex", "recruitment_age", "start_age")
OUTCOME_COLUMNS = ("end_age", "died")


class EndpointFollowUp(NamedTuple):
    """Each person's follow-up for one endpoint. The arrays have shape (person_count,).

    Attributes:
        onset_age: The age at onset, or inf if there is none by `end_age`.
        end_age: The age at death or censoring.
        died: Whether follow-up ends in death.
    """

    onset_age: Floats
    end_age: Floats
    died: Bools


@dataclass(frozen=True)
class CohortSource:
    """The provenance of a cohort.

    Attributes:
        name: The reader or simulator that produced the cohort.
        simulated: Whether the people are synthetic.
        settings: The arguments that rebuild a simulated cohort.
        hashes: The SHA-256 of each input file, by name.
        dropped_counts: The number of unusable input rows, by reason.
        excluded_counts: The number of people excluded from the study, by reason.
        notes: Other facts about the input that a reader of the results needs.
        phecodes: Whether the codes were read as PheCodes, and so normalised.
        icd_chapters: The ICD-10 chapters in the history. Empty if no code was read as ICD.
        people_digest: A digest of all people who were read. It is unchanged by any selection, so
            that a saved fit recognises its training cohort under another filter or split.
        train_digest: The same, for the people whose `split` is `train`.
        is_train_only: Whether only the people marked `train` are used.
        whole_years: Whether diagnosis ages are known only to the year.
    """

    name: str
    simulated: bool = False
    settings: Mapping[str, int | float | str] = field(default_factory=dict)
    hashes: Mapping[str, str] = field(default_factory=dict)
    dropped_counts: Mapping[str, int] = field(default_factory=dict)
    excluded_counts: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    phecodes: bool = False
    icd_chapters: str = ""
    people_digest: str = ""
    train_digest: str = ""
    is_train_only: bool = False
    whole_years: bool = False


@dataclass(frozen=True, eq=False)
class Cohort:
    """People, their first diagnoses, and each endpoint's onset. Time is age in years.

    Attributes:
        people: One row per person, indexed from 0, with `id` (text), `sex` (`female` or `male`),
            `recruitment_age`, `start_age` (start of records), `end_age` (end of follow-up), `died`,
            and any other columns. `start_age` is NaN where it is not given, except in a training
            cohort, where it is imputed.
        baseline_columns: The other columns of `people` that models may see.
        diagnoses: Each person's first diagnosis of each code, over all follow-up.
        endpoints: The outcomes to predict, in the order of the endpoint axis of predictions.
        onsets: The first diagnosis of any of each endpoint's `codes`. Its `names` are the
            endpoints' names, in order.
        exclusions: The same for each endpoint's `exclude` codes.
        weights: Sampling weights, shape (person_count,). All ones unless weights are requested.
        source: The cohort's provenance.
        measurements: Repeated measurements, over all follow-up. There may be none.
        min_cases: A training cohort retains only the codes that at least this many people have.
        records: The original codes behind `diagnoses`, if they differ. Models do not get them.
        groups: A label per person, shared by those whom no split may separate. `assign_inner_folds`
            uses it.
        record_start: The bounds from which a missing `start_age` was imputed, or None.
        source_end_ages: For each endpoint whose sources can end before `end_age`, by name, the age
            at which they do; shape (person_count,). `get_follow_up` applies it.
    """

    people: pd.DataFrame
    baseline_columns: tuple[str, ...]
    diagnoses: Events
    endpoints: tuple[Endpoint, ...]
    onsets: Events
    exclusions: Events
    weights: Floats
    source: CohortSource
    measurements: Measurements
    min_cases: int = 1
    records: CodedRecords | None = None
    groups: Ints | None = None
    record_start: RecordStart | None = None
    source_end_ages: Mapping[str, Floats] = field(default_factory=dict)

    def __repr__(self) -> str:
        return (
            f"<Cohort {self.source.name}: people={len(self):,}, "
            f"codes={len(self.diagnoses.names):,}, endpoints={len(self.endpoints):,}, "
            f"baseline_columns={len(self.baseline_columns):,}, "
            f"measurement_names={len(self.measurements.names):,}>"
        )

    def __len__(self) -> int:
        return len(self.people)

    def column(self, name: str) -> Floats:
        """Return the numeric column `name` of `people` as floats, shape (person_count,)."""
        return self.people[name].to_numpy(float)

    @cached_property
    def is_male(self) -> Bools:
        """Whether each person is male, shape (person_count,)."""
        return (self.people["sex"] == "male").to_numpy()

    @cached_property
    def start_ages(self) -> Floats:
        """Each `start_age`, imputed from the entire cohort if missing. Not for prediction."""
        return self.estimate_record_start().compute_ages(self.people)

    def get_follow_up(self, endpoint: Endpoint) -> EndpointFollowUp:
        """Return the follow-up for `endpoint`, censored at the end of its sources."""
        onset_age, end_age = self.onsets.ages_at(endpoint.name), self.column("end_age")
        died = self.people["died"].to_numpy(bool)
        if (source_end_age := self.source_end_ages.get(endpoint.name)) is None:
            return EndpointFollowUp(onset_age, end_age, died)
        last_age = source_end_age + TIME_TOLERANCE
        is_complete = end_age <= last_age
        return EndpointFollowUp(
            np.where(onset_age <= last_age, onset_age, np.inf),
            np.where(is_complete, end_age, source_end_age),
            died & is_complete,
        )

    def compute_common_end_ages(self) -> Floats:
        """Return the age until which all endpoints are followed, shape (person_count,).

        A model with one exit age per person is fitted up to it.
        """
        end_ages = self.column("end_age")
        for endpoint in self.endpoints:
            if endpoint.name in self.source_end_ages:
                end_ages = np.minimum(end_ages, self.get_follow_up(endpoint).end_age)
        return end_ages

    def estimate_record_start(self) -> RecordStart:
        """Return `record_start`, or else learn it with this cohort as the training people."""
        return self.record_start or RecordStart.from_training_data(self.people, self.diagnoses)

    def fill_start_ages(self, record_start: RecordStart | None = None) -> Self:
        """Return the cohort with `start_age` completed by `record_start`, by default its own."""
        record_start = record_start or self.estimate_record_start()
        return replace(self, people=record_start.fill_ages(self.people), record_start=record_start)

    def get_design_column(self, name: str, setting: str) -> "pd.Series[Any]":
        """Return the people column `name`, ignoring letter case and separators.

        Raises:
            UserError: If the column is absent or is an outcome. The message cites `setting`.
        """
        column_name = {normalize_column_name(key): key for key in self.people.columns}.get(
            normalize_column_name(str(name))
        )
        if column_name is None:
            raise UserError(
                f"{setting} needs a people column {name!r}, and there is none. The columns are: "
                f"{shorten(', '.join(self.people.columns), 400, placeholder=' ...')}"
            )
        if column_name in OUTCOME_COLUMNS:
            raise UserError(
                f"{setting} may not use {column_name!r}. It is not known at recruitment, so "
                "selecting or grouping people by it would bias every result."
            )
        return self.people[column_name]

    def get_labels(self, name: str, setting: str) -> "pd.Series[str]":
        """Return `get_design_column(name, setting)` as category labels, with NaN if missing."""
        return (
            self.get_design_column(name, setting)
            .map(format_label, na_action="ignore")
            .astype(object)
        )

    def validate_time_resolution(self, tasks: Iterable[Task]) -> None:
        """Raise `UserError` if `tasks` need fractions of a year and ages are in whole years."""
        for task in tasks if self.source.whole_years else ():
            years = np.hstack(
                [task.window, *((query.cutoff, *query.window) for query in task.queries)]
            )
            if (np.abs(years - years.round()) > TIME_TOLERANCE).any():
                raise UserError(
                    f"The task {task.name} needs parts of a year, and the cohort has whole years "
                    "of age only. Use whole years in its protocol, or remove that protocol from "
                    "protocols=[...]."
                )

    def take(self, rows: Ints) -> Self:
        """Return the cohort of the people at the distinct indices `rows`, in that order."""
        people = self.people.take(rows)
        people.index = pd.RangeIndex(len(people))  # reset_index would copy them again
        return replace(
            self,
            people=people,
            diagnoses=self.diagnoses.take(rows),
            onsets=self.onsets.take(rows),
            exclusions=self.exclusions.take(rows),
            measurements=self.measurements.take(rows),
            weights=np.take(self.weights, rows),
            records=self.records and self.records.take(rows),
            groups=None if self.groups is None else np.take(self.groups, rows),
            source_end_ages={name: ages[rows] for name, ages in self.source_end_ages.items()},
        )

    def censor_at(self, ages: Floats) -> Self:
        """Return the cohort as it was known at `ages`, shape (person_count,); inf changes nothing.

        Later diagnoses, measurements and deaths are removed, and follow-up ends by then.
        """
        is_censored = self.column("end_age") > ages + TIME_TOLERANCE
        people = self.people.assign(
            start_age=np.minimum(self.column("start_age"), ages),
            end_age=np.where(is_censored, ages, self.column("end_age")),
            died=self.people["died"].to_numpy(bool) & ~is_censored,
        )
        return replace(
            self,
            people=people,
            diagnoses=self.diagnoses.truncate_at(ages),
            onsets=self.onsets.truncate_at(ages),
            exclusions=self.exclusions.truncate_at(ages),
            measurements=self.measurements.truncate_at(ages),
            records=self.records
            and replace(self.records, first_records=self.records.first_records.truncate_at(ages)),
            source_end_ages={
                name: np.minimum(end_ages, ages) for name, end_ages in self.source_end_ages.items()
            },
        )

    def select_training_set(self, rows: Ints) -> Self:
        """Return the people in `rows` as `RiskModel.fit` receives them.

        Follow-up is complete and `start_age` is imputed. Undeclared columns, `records` and the
        codes that fewer than `min_cases` of these people have are removed.
        """
        visible_columns = [*RECRUITMENT_COLUMNS, *OUTCOME_COLUMNS, *self.baseline_columns]
        people = self.people[[*visible_columns, *self._list_calendar_columns()]]
        train = replace(self, people=people, records=None).take(rows).fill_start_ages()
        diagnoses = train.diagnoses.drop_rare_names(self.min_cases)
        return replace(train, people=train.people[visible_columns], diagnoses=diagnoses)

    def select_validation_set(self, rows: Ints, training_rows: Ints) -> Self:
        """Return the people in `rows`, with `start_age` completed as for `training_rows`.

        Without `training_rows` it stays NaN, and a saved fit applies its own `RecordStart`.
        """
        held_out = self.take(rows)
        if not len(training_rows) or not held_out.people["start_age"].isna().any():
            return held_out
        return held_out.fill_start_ages(self.take(training_rows).estimate_record_start())

    def get_layout(self) -> Self:
        """Return a training cohort with no people, but all visible columns, codes and endpoints."""
        no_rows = np.arange(0)
        return replace(self.select_training_set(no_rows), diagnoses=self.diagnoses.take(no_rows))

    def history(self, offset: float = 0.0) -> History:
        """Return what was known of each person at a cut-off, as `RiskModel.predict` receives it.

        Args:
            offset: The cut-off, in years after each person's recruitment. It may be negative.
        """
        cutoff_ages = self.column("recruitment_age") + offset
        columns = [*RECRUITMENT_COLUMNS, *self.baseline_columns, *self._list_calendar_columns()]
        people = self.people.reindex(columns=columns)
        # A start of records after the cut-off is future information.
        people["start_age"] = np.minimum(self.column("start_age"), cutoff_ages)
        return History(
            offset=offset,
            people=people,
            # Unused code names would reveal future diagnoses.
            diagnoses=self.diagnoses.truncate_at(cutoff_ages).drop_rare_names(),
            onsets=self.onsets.truncate_at(cutoff_ages),
            measurements=self.measurements.truncate_at(cutoff_ages).drop_unused_names(),
        )

    def _list_calendar_columns(self) -> list[str]:
        """Return `CALENDAR_COLUMN` while it is needed to complete `start_age`."""
        is_needed = CALENDAR_COLUMN in self.people and self.record_start is None
        return [CALENDAR_COLUMN] if is_needed and self.people["start_age"].hasnans else []
