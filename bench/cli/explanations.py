"""The setting `explain` of `riskbench predict`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pandas as pd

from riskbench.analyses.names import get_disease_names
from riskbench.cohorts.coding.standard_endpoints import get_endpoint_labels
from riskbench.core.errors import UserError
from riskbench.csv_tables import write_csv
from riskbench.data.cohort import Cohort
from riskbench.explanation import explain, predict_over_time
from riskbench.modeling.model import Context, RiskModel
from riskbench.report.default_labels import label_endpoint
from riskbench.report.explanations import write_explanation_page


@dataclass
class Explanations:
    """Collects each model's explanations of the `endpoints`, or of all if that is None."""

    endpoints: Sequence[str] | None
    _contributions: list[pd.DataFrame] = field(default_factory=list)
    _risks: list[pd.DataFrame] = field(default_factory=list)
    _labels: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_setting(cls, setting: object) -> Self:
        """Parse `explain`, which is True or a list of endpoints."""
        if setting is True:
            return cls(None)
        if not isinstance(setting, list) or not setting:
            raise UserError(
                f"explain must be true, false or a list such as [ASCVD,Stroke]; not {setting!r}."
            )
        return cls(list(map(str, setting)))

    def add_model(
        self,
        name: str,
        model: RiskModel,
        cohort: Cohort,
        horizons: Sequence[float],
        context: Context,
    ) -> None:
        """Explain the risks of the model `models.<name>`."""
        for tables, function in (self._contributions, explain), (self._risks, predict_over_time):
            table = function(
                model, cohort, horizons, self.endpoints, context=context, label=f"models.{name}"
            )
            tables.append(table.assign(model=name))
        self._labels |= get_disease_names(cohort.diagnoses.names, cohort)
        qualified = get_endpoint_labels(cohort.endpoints)
        self._labels |= {name: label_endpoint(name, qualified) for name in cohort.onsets.names}

    def write_directory(self, directory: Path) -> None:
        """Write `contributions.csv`, `risk_over_time.csv` and a page of figures to `directory`."""
        contributions, risks = (
            pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)
            for tables in (self._contributions, self._risks)
        )
        write_explanation_page(directory, contributions, risks, self._labels)
        write_csv(contributions, directory / "contributions.csv")
        write_csv(risks, directory / "risk_over_time.csv")
