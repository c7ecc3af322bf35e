"""Conformance tests of the `RiskModel` interface, for built-in models and plug-ins."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace

import numpy as np

from riskbench.core.arrays import TIME_TOLERANCE, Floats, Ints
from riskbench.data.cohort import Cohort
from riskbench.data.history import History
from riskbench.data.measurements import Measurements
from riskbench.data.query import Query, Window
from riskbench.evaluation.model_calls import describe_invalid_risks
from riskbench.modeling.model import Context, RiskModel

CUTOFFS = (0, 2)
WINDOWS = (Window(0, 1), Window(0, 2.5), Window(0, 10), Window(1, 2), Window(1, 10))
MAX_TEST_SIZE = 300
# These tolerances allow for float32 summation in a different order.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-3, 1e-7


class NonConforming(AssertionError):
    """A model violates the `RiskModel` interface. The message lists the violations."""


def check_model(
    model: RiskModel, cohort: Cohort | None = None, *, looks_up_ids: bool = False
) -> None:
    """Test `model` against the `RiskModel` interface.

    Its risks must:

    - be in [0, 1] or NaN, one per person, endpoint and window, and not all NaN;
    - not decrease with the horizon;
    - not depend on events or measurements after the cut-off, or on ids;
    - not depend on the other people, their measurements, their order, or the other windows;
    - be valid for people and whole histories without measurements;
    - not depend on the order of `history.measurements.names`, or on names without values;
    - be reproducible by a second prediction and by a second fit.

    Args:
        model: An unfitted model. Two copies are fitted, and it is not modified.
        cohort: Up to `MAX_TEST_SIZE` of its people are predicted, and the others are the training
            set. The default is a small simulated cohort.
        looks_up_ids: Whether risks may depend on ids, as with precomputed predictions.

    Raises:
        NonConforming: If any requirement is violated.
    """
    if cohort is None:
        from riskbench.cohorts.simulated import simulate

        cohort = simulate(2000, diseases=20)
    order = np.random.default_rng(0).permutation(len(cohort))
    test_rows, training_rows = np.split(order, [min(MAX_TEST_SIZE, len(cohort) // 2)])
    queries = tuple(Query(cutoff, window) for cutoff in CUTOFFS for window in WINDOWS)

    def fit_copy() -> RiskModel:
        model_copy = deepcopy(model)
        model_copy.check(cohort.get_layout())
        if model.learns:
            model_copy.fit(cohort.select_training_set(training_rows), Context(queries))
        else:
            model_copy.fit(cohort.get_layout(), Context(queries, baseline_history=cohort.history()))
        return model_copy

    fitted_model, refitted_model = fit_copy(), fit_copy()
    held_out = cohort.select_validation_set(
        test_rows, training_rows if model.learns else training_rows[:0]
    )
    violations = [
        violation
        for cutoff in CUTOFFS
        for violation in _find_violations(
            fitted_model, refitted_model, held_out, cutoff, looks_up_ids
        )
    ]
    if violations:
        bullet_list = "".join(f"\n- {violation}" for violation in dict.fromkeys(violations))
        raise NonConforming(f"{type(model).__name__} does not conform:{bullet_list}")


def _find_violations(
    model: RiskModel, refitted: RiskModel, cohort: Cohort, cutoff: float, looks_up_ids: bool
) -> list[str]:
    history = cohort.history(cutoff)
    risks = np.array(model.predict(history, WINDOWS))
    if violation := describe_invalid_risks(
        risks, (len(cohort), len(cohort.endpoints), len(WINDOWS)), model
    ):
        return [f"it {violation}"]
    decline_reasons = [
        [model.declines(endpoint, Query(cutoff, window)) for window in WINDOWS]
        for endpoint in cohort.endpoints
    ]
    is_predicted = ~np.array(decline_reasons, dtype=bool)
    if np.isnan(risks[:, is_predicted]).all():
        return [] if cutoff else ["it predicts nothing for this cohort, so nothing can be checked"]

    def has_difference(actual: Floats, expected: Floats, columns: slice = slice(None)) -> bool:
        is_close = np.isclose(
            actual, expected, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True
        )
        return not is_close[:, is_predicted[:, columns]].all()

    def has_subset_difference(rows: Ints) -> bool:
        return has_difference(model.predict(history.take(rows), WINDOWS), risks[rows])

    if has_difference(model.predict(cohort.history(cutoff), WINDOWS), risks):
        return ["a second call of predict gives different risks: it is random, or keeps state"]
    all_rows = np.arange(len(cohort))
    longer_indices = [
        index
        for index in range(1, len(WINDOWS))
        if WINDOWS[index].start == WINDOWS[index - 1].start
    ]
    predicted_risks = np.where(is_predicted, risks, np.nan)
    is_decreasing = predicted_risks[:, :, longer_indices] < predicted_risks[
        :, :, np.subtract(longer_indices, 1)
    ] * (1 - 1e-6)
    checks = {
        "a risk decreases as the horizon increases": not model.ranks_only and is_decreasing.any(),
        "risks depend on events after the cut-off": has_difference(
            model.predict(_remove_future(cohort, cutoff).history(cutoff), WINDOWS), risks
        ),
        "risks depend on people's ids, by which later outcomes can be looked up": (
            not looks_up_ids
            and has_difference(model.predict(_permute_ids(history), WINDOWS), risks)
        ),
        "risks depend on the order of the rows": has_subset_difference(all_rows[::-1]),
        "risks depend on who else is predicted": any(
            has_subset_difference(rows) for rows in (all_rows[:1], all_rows[1::3])
        ),
        "risks depend on which other windows are requested": has_difference(
            model.predict(history, WINDOWS[2:3]), risks[:, :, 2:3], slice(2, 3)
        ),
        "a second fit with the same seed gives different risks": has_difference(
            refitted.predict(history, WINDOWS), risks
        ),
    }
    return [
        *(violation for violation, is_violated in checks.items() if is_violated),
        *_iter_measurement_violations(model, history, risks, has_difference),
    ]


def _iter_measurement_violations(
    model: RiskModel,
    history: History,
    risks: Floats,
    has_difference: Callable[[Floats, Floats], bool],
) -> Iterator[str]:
    """Yield the violations that show when the measurements of `history` are changed."""
    original = history.measurements
    if not len(original):
        return

    def predict_with(measurements: Measurements) -> Floats:
        return np.array(model.predict(replace(history, measurements=measurements), WINDOWS))

    try:
        unmeasured_risks = predict_with(Measurements.create_empty(len(history)))
    except Exception as error:
        yield f"it fails on a history without measurements ({type(error).__name__}: {error})"
        return
    person_count, endpoint_count, window_count = risks.shape
    shape = person_count, endpoint_count, window_count
    if violation := describe_invalid_risks(unmeasured_risks, shape, model):
        yield f"without measurements, it {violation}"
        return
    if not has_difference(unmeasured_risks, risks):
        return
    is_measured = np.arange(len(history)) % 2 == 0
    mixed_risks = predict_with(original.filter_entries(is_measured[original.person]))
    if has_difference(mixed_risks, np.where(is_measured[:, None, None], risks, unmeasured_risks)):
        yield "risks depend on other people's measurements"
    # Each cut-off and fold has its own names, so `kind` is not comparable between histories.
    reordered = original.select(["unused measurement", *original.names[::-1]])
    if has_difference(predict_with(reordered), risks):
        yield "risks depend on the order of history.measurements.names; match them by name"


def _remove_future(cohort: Cohort, cutoff: float) -> Cohort:
    """Return `cohort` as if every person had died just after `cutoff`."""
    cutoff_ages = cohort.column("recruitment_age") + cutoff
    start_ages = np.minimum(cohort.column("start_age"), cutoff_ages + TIME_TOLERANCE)
    return replace(
        cohort,
        people=cohort.people.assign(
            start_age=start_ages, end_age=cutoff_ages + 2 * TIME_TOLERANCE, died=True
        ),
        diagnoses=cohort.diagnoses.truncate_at(cutoff_ages),
        onsets=cohort.onsets.truncate_at(cutoff_ages),
        measurements=cohort.measurements.truncate_at(cutoff_ages),
    )


def _permute_ids(history: History) -> History:
    ids = np.roll(history.people["id"].to_numpy(), 1)
    return replace(history, people=history.people.assign(id=ids))
