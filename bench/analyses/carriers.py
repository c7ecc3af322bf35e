"""Association between carrier status and an increase in a signature's loading before an event."""

import numpy as np
import pandas as pd
from scipy.stats import binomtest, fisher_exact

from riskbench.analyses.choices import Cases
from riskbench.analyses.errors import MissingInputError
from riskbench.analyses.loadings import Loadings
from riskbench.core.arrays import Floats

BASELINE_YEARS_BEFORE, FINAL_YEARS_BEFORE = 5, 1


def carriers(
    cases: Cases, carrier_status: Floats, loadings: Loadings, signature: int
) -> pd.DataFrame:
    """Compare carriers and non-carriers on the proportion of cases whose loading increases.

    A case has an increase if θ one year before the event is at least θ five years before it.

    Args:
        cases: Cases of the event.
        carrier_status: Shape (person_count,): 1 for carriers, 0 for non-carriers, NaN if untested.
        loadings: Loadings with θ retained for `cases`.
        signature: Signature index.

    Returns:
        One row per group: `group, n, events` (cases with an increase), their `share` with exact 95%
            limits `lower` and `upper`, and the mean `change` in θ. Both rows have the `odds_ratio`
            and the two-sided `p` of Fisher's exact test.

    Raises:
        MissingInputError: Either group has no eligible case.
    """
    rows, ages = cases.select_with_lookback(BASELINE_YEARS_BEFORE, loadings.ages)
    theta = loadings.interpolate_theta(
        rows, ages[:, None] - np.array([BASELINE_YEARS_BEFORE, FINAL_YEARS_BEFORE])
    )
    change = theta[:, 1, signature] - theta[:, 0, signature]
    records = []
    for group, status in {"carriers": 1, "others": 0}.items():
        group_changes = change[carrier_status[rows] == status]
        if not len(group_changes):
            raise MissingInputError(
                f"There are no {'carriers' if status else 'non-carriers'} among the "
                f"incident cases of {cases.name} with {BASELINE_YEARS_BEFORE} preceding years "
                "within the fitted age range."
            )
        increase_count = int(np.count_nonzero(group_changes >= 0))
        interval = binomtest(increase_count, len(group_changes)).proportion_ci()
        records.append(
            (
                group,
                len(group_changes),
                increase_count,
                increase_count / len(group_changes),
                *interval,
                group_changes.mean(),
            )
        )
    columns = ["group", "n", "events", "share", "lower", "upper", "change"]
    table = pd.DataFrame(records, columns=columns)
    test = fisher_exact(np.column_stack([table["events"], table["n"] - table["events"]]))
    return table.assign(odds_ratio=test.statistic, p=test.pvalue)
