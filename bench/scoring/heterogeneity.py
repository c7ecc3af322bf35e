"""The rows of `heterogeneity.csv`: tests across the levels of each stratum variable."""

from collections import defaultdict

from riskbench.metrics.estimate import FEW_CASES
from riskbench.metrics.group_comparison import GroupSummary, compare_groups
from riskbench.scoring.strata import MISSING_LABEL
from riskbench.scoring.tables import MetricKey, MetricResult, ResultTables, RowLocation

#: The bias of `ici` grows as a stratum shrinks, so a test would detect differences in size.
UNTESTED_METRICS = ("ici", "coverage")


class HeterogeneityTests:
    """Collects the estimates of one task and endpoint in strata, and tests each variable."""

    def __init__(self) -> None:
        self._levels: dict[tuple[str, MetricKey], list[tuple[GroupSummary | None, int, int]]]
        self._levels = defaultdict(list)

    def add_level(self, stratum: str, metric_key: MetricKey, result: MetricResult) -> None:
        """Record the `result` of `stratum`, whose estimate still has its influence function."""
        variable, _, level = stratum.partition("=")
        if level == MISSING_LABEL or metric_key.metric in UNTESTED_METRICS or not result.n:
            return
        # With fewer cases or non-cases, a standard error can be near 0 by chance.
        is_testable = min(result.events, result.n - result.events) >= FEW_CASES
        summary = GroupSummary.from_estimate(result.estimate) if is_testable else None
        self._levels[variable, metric_key].append((summary, result.n, result.events))

    def add_rows(self, tables: ResultTables, location: RowLocation) -> None:
        """Add a test of each recorded variable and metric to `tables`, for the task `location`."""
        for (variable, metric_key), levels in self._levels.items():
            test = compare_groups([summary for summary, _, _ in levels])
            included = [level for level in levels if level[0] is not None]
            counted = included if len(included) > 1 else levels
            counts = sum(n for _, n, _ in counted), sum(events for _, _, events in counted)
            tables.add_heterogeneity(location._replace(stratum=variable), metric_key, test, counts)
