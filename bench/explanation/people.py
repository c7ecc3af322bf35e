"""The people to explain, and copies of one person's history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.errors import UserError, format_names
from riskbench.data.cohort import Cohort
from riskbench.data.events import Events
from riskbench.data.history import History
from riskbench.data.measurements import Measurements
from riskbench.data.query import Window
from riskbench.deployment import predict
from riskbench.evaluation.model_calls import predict_windows
from riskbench.modeling.model import Context, RiskModel

#: Explaining a person takes about as long as predicting for a thousand.
MAX_PEOPLE = 1000


@dataclass(frozen=True, eq=False)
class PreparedModel:
    """A `model` that is ready to predict `windows` for `cohort`, and is named `label` in errors.

    Attributes:
        is_selected: Whether to explain each prediction, shape (people, endpoints, windows).
    """

    model: RiskModel
    cohort: Cohort
    windows: Sequence[Window]
    label: str
    is_selected: Bools

    @classmethod
    def from_settings(
        cls,
        model: RiskModel,
        cohort: Cohort,
        horizons: Sequence[float],
        endpoints: Sequence[str] | None,
        context: Context | None,
        label: str | None,
    ) -> "PreparedModel":
        """Check and prepare `model`. The arguments and errors are those of `explain`."""
        label, names = label or type(model).__name__, cohort.onsets.names
        if len(cohort) > MAX_PEOPLE:
            raise UserError(
                f"Risks can be explained for at most {MAX_PEOPLE:,} people, not {len(cohort):,}. "
                "Select some with eligibility.filter, or give a smaller people table."
            )
        if model.ranks_only:
            raise UserError(f"{label} only ranks people, so it has no risks to explain.")
        if unknown := [name for name in endpoints or () if name not in names]:
            raise UserError(
                f"There is no endpoint {unknown[0]!r} to explain. The endpoints are: "
                f"{format_names(names, 30)}."
            )
        table = predict(model, cohort, horizons, context, label)
        windows = [Window(0, horizon) for horizon in table["horizon"].unique().tolist()]
        is_selected = table["risk"].notna() & table["endpoint"].isin(endpoints or names)
        shape = len(cohort), len(names), len(windows)
        return cls(model, cohort, windows, label, is_selected.to_numpy().reshape(shape))

    def iter_people(self) -> Iterator[tuple[History, tuple[Ints, ...]]]:
        """Yield each person's history, and the endpoint and window indices to explain."""
        history = self.cohort.history()
        for row in np.flatnonzero(self.is_selected.any(axis=(1, 2))):
            yield history.take(row[None]), np.nonzero(self.is_selected[row])

    def predict_risks(self, history: History, indices: tuple[Ints, ...]) -> Floats:
        """Return the risks at the endpoint and window `indices`, shape (risks, people)."""
        endpoints = self.cohort.endpoints
        risks = np.full((len(endpoints), len(self.windows), len(history)), np.nan)
        predictions = predict_windows(self.label, self.model, history, self.windows, endpoints)
        for index, (_, prediction) in enumerate(predictions):
            risks[[not reason for reason in prediction.decline_reasons], index] = prediction.risks
        return risks[indices]

    def label_rows(self, person: History, indices: tuple[Ints, ...], count: int) -> pd.DataFrame:
        """Return the columns `id, endpoint, horizon`, with `count` rows for each of `indices`."""
        return pd.DataFrame(
            {
                "id": person.people["id"].iloc[0],
                "endpoint": np.array(self.cohort.onsets.names, object)[indices[0].repeat(count)],
                "horizon": np.array(self.windows, float)[indices[1].repeat(count), 1],
            }
        )


def repeat_history(person: History, count: int) -> History:
    """Return `count` copies of the history of one `person`. Entries are in order of copy."""

    def repeat_entries[Table: (Events, Measurements)](table: Table) -> Table:
        arrays: dict[str, Any] = {
            name: np.tile(value, count)
            for name, value in vars(table).items()
            if isinstance(value, np.ndarray)
        }
        arrays["person"] = np.arange(count).repeat(len(table))
        return replace(table, n_people=count, **arrays)

    return History(
        offset=person.offset,
        people=person.people.iloc[np.zeros(count, int)].reset_index(drop=True),
        diagnoses=repeat_entries(person.diagnoses),
        onsets=repeat_entries(person.onsets),
        measurements=repeat_entries(person.measurements),
    )
