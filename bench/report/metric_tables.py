"""The tables of all metrics, each with its confidence interval."""

from collections.abc import Sequence

import pandas as pd

from riskbench.disclosure.precision import format_significant
from riskbench.disclosure.small_counts import count_significant_digits
from riskbench.report.page import Page
from riskbench.report.view import ReportView, blank_repeats
from riskbench.scoring.metric_registry import METRIC_LABELS, RANKING_METRICS

RISK_METRICS = ("observed_risk", "mean_risk", "oe_ratio")
CALIBRATION_METRICS = ("cal_intercept", "cal_slope", "ici")
GROUPED_METRICS = (*RANKING_METRICS, *RISK_METRICS, *CALIBRATION_METRICS)
#: Each table's file name suffix, subject and metrics. One table would be wider than a page.
METRIC_GROUPS = (
    ("", "Discrimination", tuple(RANKING_METRICS)),
    ("_risks", "Observed and predicted risk", RISK_METRICS),
    ("_calibration", "Calibration", CALIBRATION_METRICS),
    ("_other", "Other metrics", tuple(m for m in METRIC_LABELS if m not in GROUPED_METRICS)),
)


def add_metric_tables(page: Page, view: ReportView, tasks: Sequence[str]) -> None:
    """Add a collapsed table to `page` for each of `tasks` and `METRIC_GROUPS` that has a value.

    The first CSV file of a task has all of its metrics.
    """
    for task in tasks:
        rows = view.overall[(view.overall["task"] == task) & (view.overall["n"].fillna(1) > 0)]
        headline = rows[rows["metric"] == view.metadata.headline]
        if headline.empty:
            continue
        estimates = rows.dropna(subset="value")
        cell_keys = estimates[["metric", "endpoint", "model"]].itertuples(index=False, name=None)
        cells = dict(zip(cell_keys, _format_metrics(view, estimates), strict=True))
        row_keys = list(zip(headline["endpoint"], headline["model"], strict=True))
        labels = view.labels.apply(headline[["endpoint", "model"]]).rename(columns=str.capitalize)
        sizes = view.format_sample_sizes(headline["n"])
        labels = blank_repeats(labels, ["Endpoint"]).assign(n=sizes)
        estimated_metrics = {*estimates["metric"].unique(), view.metadata.headline}
        for suffix, subject, metrics in METRIC_GROUPS:
            columns = {
                view.labels.get("metric", metric): [cells.get((metric, *key)) for key in row_keys]
                for metric in metrics
                if metric in estimated_metrics
            }
            if not columns:
                continue
            notes = [headline["note"].rename("Note")] * bool(not suffix and headline["note"].any())
            parts = [labels, pd.DataFrame(columns, labels.index), *notes]
            page.add_table(
                f"metrics_{task}{suffix}",
                rows[rows["metric"].isin(metrics)] if suffix else rows,
                f"{subject} (95% CI): {view.describe_task(task)}. Each model is evaluated among "
                "the n participants for whom it gives a prediction",
                display_table=pd.concat(parts, axis="columns"),
                collapsed=True,
            )


def _format_metrics(view: ReportView, rows: pd.DataFrame) -> list[str]:
    """Return each estimate with its CI, in no more significant figures than the report kept."""
    digits = count_significant_digits(rows["metric"], rows["n"], view.results.disclosure).tolist()
    estimates, texts = rows[["value", "lower", "upper"]].to_numpy(float).tolist(), []
    for metric, numbers, digit_count in zip(rows["metric"], estimates, digits, strict=True):
        value, lower, upper = (
            f"{number:.3f}"
            if metric in RANKING_METRICS
            else format_significant(number, digit_count)
            for number in numbers
        )
        texts.append(value if pd.isna(numbers[1]) else f"{value} ({lower} to {upper})")
    return texts
