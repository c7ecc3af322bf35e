"""Training risk intervals on the age scale, for an endpoint and for competing death."""

import numpy as np

from riskbench import Cohort, Endpoint, Ints, is_eligible
from riskbench.models.cox.likelihood import AgeFollowUp


def build_follow_up(
    train: Cohort, endpoint: Endpoint, delayed_entry: bool = True
) -> tuple[Ints, dict[str, AgeFollowUp]]:
    """Return the people who are at risk of `endpoint` at entry, and their follow-up.

    Args:
        train: The training cohort. People of zero weight are excluded.
        endpoint: The outcome.
        delayed_entry: Whether people whose records start after recruitment enter at that age.
            Otherwise they are excluded.

    Returns:
        Their rows in `train`, and their follow-up for the causes "event" and "death".
    """
    entry = train.column("recruitment_age")
    if delayed_entry:
        entry = np.fmax(entry, train.column("start_age"))
    rows = np.flatnonzero(is_eligible(train, endpoint, entry) & (train.weights > 0))
    onset, end_age, died = train.get_follow_up(endpoint)
    entry, exit_age = entry[rows], np.minimum(onset, end_age)[rows]
    event = np.isfinite(onset[rows])
    death = died[rows] & ~event
    # Normalising to a mean of 1 makes a ridge penalty invariant to the scale of the weights.
    weight = train.weights[rows].astype(float)
    weight *= len(rows) / (weight.sum() or 1)
    return rows, {
        "event": AgeFollowUp(entry, exit_age, event, weight),
        "death": AgeFollowUp(entry, exit_age, death, weight),
    }
