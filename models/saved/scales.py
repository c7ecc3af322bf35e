"""Detection of predictors whose unit or coding differs from that in a fit's training set."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from riskbench import Floats, History, Note, UserError, summarize_measurements
from riskbench.models.saved.columns import MIN_RESCALE_PEOPLE, PREFIXES

#: Limits on the distance of the median from the training mean, in training standard deviations,
#: and on the ratio of the two standard deviations.
MAX_SHIFT, MAX_SPREAD_RATIO = 5, 5
Moments = Sequence[float] | None


def check_scales(
    history: History, columns: Mapping[str, Moments], measurements: Mapping[str, Moments]
) -> Iterator[Note]:
    """Yield a note for each predictor in `history` that may be in another unit.

    Args:
        history: The people to predict, with the columns under the fit's names.
        columns: The training mean and standard deviation of each people column. Those with
            `PREFIXES` are skipped, since a setting states their scale.
        measurements: The same, of each repeated measurement's latest value at recruitment.

    Raises:
        UserError: If the median of `MIN_RESCALE_PEOPLE` or more values is beyond `MAX_SHIFT`.
    """
    for name, moments in columns.items():
        if moments and not name.startswith(tuple(PREFIXES.values())):
            values = history.people[name].to_numpy(float, na_value=np.nan)
            yield from _check_values(name, values, *moments)
    latest = summarize_measurements(history, list(measurements)).latest.T
    for (name, moments), values in zip(measurements.items(), latest, strict=True):
        if moments and name not in columns:
            yield from _check_values(name, values, *moments)


def _check_values(name: str, values: Floats, mean: float, sd: float) -> Iterator[Note]:
    values = values[~np.isnan(values)]
    # The prevalence of a binary predictor can differ by any factor.
    if not sd or not len(values) or (0 <= mean <= 1 and np.isin(values, (0, 1)).all()):
        return
    is_shifted = abs(np.median(values) - mean) > MAX_SHIFT * sd
    is_large_sample = len(values) >= MIN_RESCALE_PEOPLE
    if is_shifted and is_large_sample:
        raise UserError(
            f"The median of {name!r} is {np.median(values):.4g}, but its training mean is "
            f"{mean:.4g} (SD {sd:.4g}). Convert it to the unit of the training set, or remove it "
            "so that it counts as missing."
        )
    is_rescaled = not 1 / MAX_SPREAD_RATIO <= values.std() / sd <= MAX_SPREAD_RATIO
    if is_shifted or (is_rescaled and is_large_sample):
        template = "The values of {name} are far from the training set's. Check their unit."
        yield Note(template, name=name)
