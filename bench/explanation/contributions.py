"""Shapley contributions of a person's inputs to their log cumulative hazard."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from riskbench.core.arrays import Floats, Ints
from riskbench.data.cohort import Cohort
from riskbench.data.history import History
from riskbench.explanation.inputs import PersonInputs
from riskbench.explanation.people import PreparedModel
from riskbench.modeling.model import Context, RiskModel

COLUMNS = ["id", "endpoint", "horizon", "kind", "term", "value", "contribution"]
#: Each random order is also used reversed, which makes pairwise interactions exact.
ORDER_PAIR_COUNT = 8
#: Bounds the memory of one call to `predict`, for a person with hundreds of diagnoses.
MAX_BATCH_CELLS = 2_000_000
RISK_LIMITS = (1e-30, 1 - 1e-12)


def explain(
    model: RiskModel,
    cohort: Cohort,
    horizons: Sequence[float] = (1, 10),
    endpoints: Sequence[str] | None = None,
    reference: Mapping[str, float] | None = None,
    context: Context | None = None,
    label: str | None = None,
) -> pd.DataFrame:
    """Split each risk of `riskbench.predict` into contributions of the person's inputs.

    The scale is the log cumulative hazard, log(−log(1 − risk)). The contributions of one person,
    endpoint and horizon sum to it, and a difference on it is a log hazard ratio. They describe the
    model, and are not causal effects.

    Args:
        model: A saved fit or a fixed score.
        cohort: At most `MAX_PEOPLE` people. They need no follow-up.
        horizons: The prediction horizons, in years.
        endpoints: The names of the endpoints to explain. None selects all.
        reference: Values of people columns, which replace `model.get_reference_values()`.
        context: The seed, device and handling of death.
        label: The model's name in error messages.

    Returns:
        The columns `id, endpoint, horizon, kind, term, value, contribution`, for each risk that
            `predict` gives. The first row has the `kind` `reference`: a person of the same age and
            sex, with no diagnosis or measurement, and the reference covariates. The others are
            `covariate`, `measurement` and `diagnosis`. All are NaN if the model cannot
            predict without one of the inputs.

    Raises:
        UserError: If `model` needs training, only ranks or rejects `cohort`, an endpoint is
            unknown, or there are too many people.
    """
    prepared = PreparedModel.from_settings(model, cohort, horizons, endpoints, context, label)
    defaults = model.get_reference_values().items()
    references = {name: value for name, value in defaults if value is not None}
    for name, value in (reference or {}).items():
        references[str(cohort.get_design_column(name, "reference").name)] = value
    description, tables = model.describe(), []
    for person, indices in prepared.iter_people():
        inputs = PersonInputs(person, cohort.endpoints, description, references)
        rows = [("reference", "", _describe_person(person)), *inputs.inputs]
        table = prepared.label_rows(person, indices, len(rows))
        table[["kind", "term", "value"]] = np.tile(np.array(rows, object), (len(indices[0]), 1))
        table["contribution"] = _compute_contributions(prepared, inputs, indices).ravel()
        tables.append(table)
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)


def _describe_person(person: History) -> str:
    return f"{person.people['sex'].iloc[0]}, aged {person.age[0]:.1f}"


def _compute_contributions(
    prepared: PreparedModel, inputs: PersonInputs, indices: tuple[Ints, ...]
) -> Floats:
    """Return the reference's value and each input's mean increment, shape (risks, 1 + inputs)."""
    input_count = len(inputs.inputs)
    random_ranks = np.random.default_rng(0).random((ORDER_PAIR_COUNT, input_count)).argsort()
    ranks = np.vstack([random_ranks, input_count - 1 - random_ranks])
    # In each order, variant j has the inputs of the first j ranks.
    is_present = ranks[:, None, :] < np.arange(input_count + 1)[:, None]
    variants, variant_indices = np.unique(np.vstack(list(is_present)), axis=0, return_inverse=True)
    batches = np.array_split(variants, 1 + variants.size // MAX_BATCH_CELLS)
    risks = np.hstack(
        [prepared.predict_risks(inputs.build_histories(batch), indices) for batch in batches]
    )
    cumulative_hazards = -np.log1p(-risks.clip(*RISK_LIMITS))
    paths = np.log(cumulative_hazards)[:, variant_indices.reshape(len(ranks), -1)]
    increments = np.take_along_axis(np.diff(paths), ranks[None], axis=2)
    by_order = np.concatenate([paths[:, :, :1], increments], axis=2)
    # An order is omitted if it passes through inputs that the model rejects as inconsistent.
    is_valid = ~np.isnan(paths).any(axis=2, keepdims=True)
    order_counts = np.where(is_valid.any(axis=1), is_valid.sum(axis=1), np.nan)
    return np.where(is_valid, by_order, 0).sum(axis=1) / order_counts
