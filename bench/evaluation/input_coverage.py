"""The endpoints and people that a model can predict in a cohort, assessed without training."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from riskbench.core.errors import UserError
from riskbench.data.cohort import Cohort
from riskbench.data.query import Query
from riskbench.evaluation.evaluator import check_models
from riskbench.evaluation.unsupported import select_specific_reason
from riskbench.modeling.model import Context, RiskModel


@dataclass(frozen=True)
class InputCoverage:
    """A model's coverage of a cohort.

    Attributes:
        endpoints: The number of endpoints that it predicts.
        people: The number of people with a prediction for any of them.
        problems: Descriptions of the errors or missing inputs that limit coverage.
    """

    endpoints: int
    people: int
    problems: tuple[str, ...] = ()


def measure_input_coverage(
    cohort: Cohort, name: str, model: RiskModel, query: Query, context: Context
) -> InputCoverage:
    """Return the coverage of `cohort` by the model `name` for `query`.

    For a model that learns, it is an upper bound: every person, and every endpoint with a case. A
    `UserError` or a failed check is returned in `problems`, not raised.
    """
    try:
        if errors := check_models(cohort, {name: model}):
            return InputCoverage(0, 0, (str(errors[name]),))
        if model.learns:
            return InputCoverage(int(np.count_nonzero(cohort.onsets.count_people())), len(cohort))
        return _measure_fixed_model(cohort, deepcopy(model), query, context)
    except UserError as error:
        return InputCoverage(0, 0, (str(error).removeprefix(f"models.{name}: "),))


def _measure_fixed_model(
    cohort: Cohort, model: RiskModel, query: Query, context: Context
) -> InputCoverage:
    model.fit(cohort.get_layout(), replace(context, baseline_history=cohort.history()))
    decline_reasons = [model.declines(endpoint, query) for endpoint in cohort.endpoints]
    predicted_indices = [index for index, reason in enumerate(decline_reasons) if not reason]
    if not predicted_indices:
        return InputCoverage(0, 0, (select_specific_reason(list(map(str, decline_reasons))),))
    history = cohort.history(query.cutoff)
    risks = np.asarray(model.predict(history, [query.window]))[:, predicted_indices, 0]
    counts = {reason: np.count_nonzero(mask) for reason, mask in model.shortfalls(history).items()}
    problems = tuple(f"{reason} (people: {count:,})" for reason, count in counts.items() if count)
    return InputCoverage(
        len(predicted_indices), int(np.isfinite(risks).any(axis=1).sum()), problems
    )
