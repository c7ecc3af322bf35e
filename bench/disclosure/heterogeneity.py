"""Redacts the tests of heterogeneity across strata."""

import pandas as pd

from riskbench.disclosure.rules import DisclosureRule
from riskbench.disclosure.small_counts import has_small_count, suppress_rows
from riskbench.metrics.estimate import FEW_CASES
from riskbench.scoring.metric_registry import RANKING_METRICS
from riskbench.scoring.strata import MISSING_LABEL

#: The statistic of another metric depends on standard errors that reveal the strata's case counts.
EXPORTED_METRICS = (*RANKING_METRICS, "cal_slope")
KEY_COLUMNS = ["model", "reference", "task", "endpoint", "variable", "metric"]
TEST_COLUMNS = ["statistic", "df", "p_value"]


def redact_heterogeneity(
    tests: pd.DataFrame, metrics: pd.DataFrame, comparisons: pd.DataFrame, rule: DisclosureRule
) -> pd.DataFrame:
    """Return the rounded `tests` of `EXPORTED_METRICS`, suppressed if a level has a small count.

    `metrics` and `comparisons` are the exact tables, which have the counts of each level.
    """
    if not rule.hide_up_to or tests.empty:
        return tests
    tests = tests[tests["metric"].isin(EXPORTED_METRICS)]
    is_suppressed = has_small_count(tests, rule)
    for levels in (metrics.assign(reference=""), comparisons):
        is_tested = levels["events"].between(FEW_CASES, levels["n"] - FEW_CASES)
        small = levels[is_tested & has_small_count(levels, rule)]
        parts = [stratum.partition("=") for stratum in small["stratum"]]
        variables = [variable if level != MISSING_LABEL else "" for variable, _, level in parts]
        keys = small.assign(variable=variables)[KEY_COLUMNS].itertuples(index=False, name=None)
        is_suppressed |= pd.MultiIndex.from_frame(tests[KEY_COLUMNS]).isin(set(keys))
    rounded = {name: rule.round_significant(tests[name]) for name in TEST_COLUMNS}
    return suppress_rows(tests.assign(**rounded), is_suppressed, TEST_COLUMNS, rule)
