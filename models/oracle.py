"""The true risks of the `simulated` cohort, an upper bound on any model's performance."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import pandas as pd

from riskbench import (
    Cohort,
    Context,
    Floats,
    History,
    ModelDescription,
    RiskModel,
    UserError,
    Window,
    match_patterns,
)
from riskbench.cohorts.simulated import lives_behind, true_risks


class Oracle(RiskModel):
    """Regenerates the simulation, and computes each person's true risk by id.

    It conditions on frailties, true risk factors and the diagnostic cascades in progress at the
    cut-off, and on nothing after the cut-off.
    """

    learns = False
    knows_true_risks = True

    def check(self, layout: Cohort) -> None:
        if not (layout.source.simulated and layout.source.name == "simulated"):
            raise UserError(
                f"The oracle knows the true risks of cohort=simulated only, and this cohort is "
                f"{layout.source.name}. Remove oracle from models, or use cohort=simulated."
            )

    def fit(self, train: Cohort, context: Context) -> None:
        self.check(train)
        settings: dict[str, Any] = dict(train.source.settings)
        self._trajectories = lives_behind(**settings)
        self._ids = pd.Index(self._trajectories.people["id"])
        codes = self._trajectories.diagnoses.names
        self._code_sets = [
            list(compress(codes, match_patterns(endpoint.codes, codes)))
            for endpoint in train.endpoints
        ]
        self._death = context.death

    def describe(self) -> ModelDescription:
        return ModelDescription(
            "The simulator's true risks: an upper bound on any model.", (), (), ()
        )

    def predict(self, history: History, windows: Sequence[Window]) -> Floats:
        rows = self._ids.get_indexer(pd.Index(history.people["id"]))
        if unknown_count := int((rows < 0).sum()):
            raise UserError(
                f"{unknown_count:,} of the people are not in the oracle's simulation. "
                "Fit it on the cohort that it is to predict."
            )
        return true_risks(
            self._trajectories, rows, self._code_sets, history.offset, windows, self._death
        )
