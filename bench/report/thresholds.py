"""The report section on clinical thresholds: classification, net benefit and reclassification."""

from collections.abc import Sequence

import pandas as pd

from riskbench.disclosure.precision import format_significant
from riskbench.disclosure.small_counts import count_significant_digits
from riskbench.disclosure.thresholds import WIDENED_NOTE
from riskbench.metrics.labels import format_percentage
from riskbench.metrics.reclassification import EVENT, NONEVENT
from riskbench.report.page import Page
from riskbench.report.ranking import format_p_value
from riskbench.report.view import ReportView, blank_repeats
from riskbench.scoring.metric_registry import PAIRED_THRESHOLD_METRICS, RECLASSIFICATION_METRICS

#: With more endpoints, figures show the results and tables are collapsed.
MAX_TABULATED_ENDPOINTS = 3
MAX_PLOTTED_THRESHOLDS = 4
ACCURACY_METRICS = ("sensitivity", "specificity", "ppv", "npv")
OUTCOME_LABELS = {EVENT: "Events", NONEVENT: "Non-events"}
SUPPRESSED, UNDEFINED = "suppressed", "-"
KEY_HEADERS = {"endpoint": "Endpoint", "threshold": "Threshold", "model": "Model"}


def add_thresholds_section(page: Page, view: ReportView) -> None:
    """Add the results at `metrics.thresholds` to `page`, for the first task that has any.

    Differences and reclassification are against `view.reference`.
    """
    page.add_section("Clinical thresholds")
    task = next((t for t in view.curve_tasks if len(view.select_task("thresholds", t))), None)
    if task is None:
        return
    section = _ThresholdSection(page, view, task)
    section.add_classification()
    section.add_differences()
    section.add_net_reclassification()
    section.add_cross_tables()
    if view.results.settings.hide_up_to:
        page.add_note(
            "A result is suppressed if it rests on a small count, or if one could be derived from "
            "it and the other results. A cell of a cross-table may then have only its rounded "
            "count. The run directory has every value."
        )


class _ThresholdSection:
    """Adds the figures and tables of `task` to `page`. Their CSV files have all plotted tasks."""

    def __init__(self, page: Page, view: ReportView, task: str) -> None:
        self._page, self._view, self._task = page, view, task
        self._task_label, self._rule = view.describe_task(task), view.results.disclosure

    def add_classification(self) -> None:
        rows, exported = self._select_rows("thresholds")
        if rows.empty:
            return
        for threshold in sorted(set(rows["threshold"]))[:MAX_PLOTTED_THRESHOLDS]:
            label = format_percentage(threshold)
            self._add_figure(
                f"thresholds_{label}",
                rows[rows["threshold"] == threshold],
                ("metric", self._label_metrics(ACCURACY_METRICS)),
                f"Classification at a threshold of {label}",
                f"Participants with a predicted risk of {label} or more are classified as "
                "high-risk. PPV and NPV are the positive and negative predictive values.",
                axis_label="Percentage (95% CI)",
                reference_value=None,
                percent=True,
            )
        samples = (
            "High-risk is a predicted risk at or above the threshold. Estimates allow for "
            "censoring. Models are comparable only where n is equal."
        )
        self._add_estimates(
            "thresholds",
            rows,
            exported,
            ACCURACY_METRICS,
            f"Accuracy at each threshold of {self._task_label}, in percent (95% CI). PPV and NPV "
            f"are the positive and negative predictive values. {samples}",
        )
        self._add_estimates(
            "thresholds_net_benefit",
            rows,
            exported,
            ("high_risk_proportion", "net_benefit"),
            f"Participants classified as high-risk, and net benefit, per 100 participants (95% CI) "
            f"at each threshold of {self._task_label}. {samples}",
        )

    def add_differences(self) -> None:
        rows, exported = self._select_rows("threshold_comparisons")
        reference = self._view.reference_label
        if rows.empty:
            if len(self._view.results.models) > 1:
                self._page.add_note(
                    "Differences and reclassification are not shown, because no participant has "
                    f"an absolute risk from both {reference} and another model."
                )
            return
        self._page.add_heading(f"Differences from {reference}")
        benefits = rows[rows["metric"] == "net_benefit"]
        labels = list(map(format_percentage, benefits["threshold"]))
        panels = {name: f"Threshold {name}" for name in [*dict.fromkeys(labels)]}
        self._add_figure(
            "net_benefit_differences",
            benefits.assign(panel=labels),
            ("panel", dict(list(panels.items())[:MAX_PLOTTED_THRESHOLDS])),
            f"Difference in net benefit from {reference}",
            "Net true positives gained, as a percentage of the participants with predictions from "
            f"both models. Negative differences favour {reference}.",
            axis_label=f"Difference in net benefit from {reference} (95% CI)",
            reference_value=0,
            percent=True,
        )
        self._add_estimates(
            "threshold_differences",
            rows,
            exported,
            PAIRED_THRESHOLD_METRICS,
            f"Each model minus {reference} for {self._task_label} (95% CI), among the n "
            "participants with predictions from both. Sensitivity and specificity are in "
            "percentage points, and net benefit is per 100 participants. P-values are for net "
            "benefit, and are not adjusted for multiplicity.",
            tested_metrics=["net_benefit"],
        )

    def add_net_reclassification(self) -> None:
        rows, exported = self._select_rows("reclassification")
        if rows.empty:
            return
        reference, names = self._view.reference_label, list(RECLASSIFICATION_METRICS)
        definition = (
            "The event NRI is the percentage of events moved to a higher risk category minus that "
            "moved to a lower one, and the non-event NRI is the reverse among non-events. Negative "
            f"values favour {reference}."
        )
        self._page.add_heading(f"Reclassification from {reference}")
        self._add_figure(
            "nri",
            rows,
            ("metric", self._label_metrics(names)),
            f"Net reclassification improvement over {reference}",
            definition,
            axis_label="Net reclassification improvement (95% CI)",
            reference_value=0,
            percent=True,
        )
        self._add_estimates(
            "reclassification",
            rows,
            exported,
            names,
            f"Net reclassification improvement (NRI) over {reference} for {self._task_label}, in "
            f"percent (95% CI). {definition} P-values are not adjusted for multiplicity.",
            tested_metrics=names,
        )

    def add_cross_tables(self) -> None:
        rows, exported = self._select_rows("reclassification_table")
        reference, keys = self._view.reference_label, ["endpoint", "outcome", "reference_category"]
        for model, cells in rows.groupby("model", sort=False):
            label = self._view.labels.get("model", str(model))
            texts = cells.assign(text=self._format_cells(cells))
            table = texts.drop_duplicates(keys)[keys].reset_index(drop=True)
            for category, column in texts.groupby("category", sort=False):
                table[f"{label} {category}"] = column["text"].to_numpy()
            table = self._view.labels.apply(table.replace({"outcome": OUTCOME_LABELS}))
            headers = ["Endpoint", "Outcome", f"{reference} category"]
            self._page.add_table(
                f"reclassification_table_{model}",
                exported[exported["model"] == model],
                f"Categories of {self._task_label} under {reference} (rows) and {label} (columns). "
                "A cell has the percentage of the events, or of the non-events, allowing for "
                "censoring, and then the number of participants, which counts those censored "
                "before the horizon as non-events. The CSV file has confidence intervals.",
                display_table=blank_repeats(table, keys[:2]).rename(
                    columns=dict(zip(keys, headers, strict=True))
                ),
                collapsed=_has_many_endpoints(cells),
            )

    def _select_rows(self, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the task's rows of the table `name` by endpoint, and the rows of all tasks."""
        table = self._view[name]
        table = table[table["n"].fillna(1) > 0]
        if "reference" in table:
            table = table[table["reference"] == self._view.reference]
        order = dict.fromkeys([*self._view.endpoints, *self._view.results.endpoints])
        indices = {endpoint: index for index, endpoint in enumerate(order)}
        rows = table[table["task"] == self._task]
        return rows.sort_values("endpoint", key=lambda c: c.map(indices), kind="stable"), table

    def _label_metrics(self, names: Sequence[str]) -> dict[str, str]:
        return {name: self._view.labels.get("metric", name) for name in names}

    def _add_figure(
        self,
        name: str,
        rows: pd.DataFrame,
        panels: tuple[str, dict[str, str]],
        title: str,
        caption: str,
        **options: object,
    ) -> None:
        """Plot `rows` if they have many endpoints. `panels` is a column and its titles."""
        if not _has_many_endpoints(rows):
            return
        plot = self._view.build_forest_plot(
            rows, [], panels=panels[1], key_columns=("endpoint", panels[0], "model"), **options
        )
        if len(plot.plotted_rows):
            table = rows[rows[panels[0]].isin(panels[1])].drop(columns="panel", errors="ignore")
            title = f"{title}: {self._task_label}"
            self._page.add_figure(name, plot.to_figure(), table, caption, title=title)

    def _add_estimates(
        self,
        name: str,
        rows: pd.DataFrame,
        exported: pd.DataFrame,
        metrics: Sequence[str],
        caption: str,
        tested_metrics: Sequence[str] = (),
    ) -> None:
        """Add a table of `rows` with a column for each of `metrics`, and save `exported`."""
        keys = [key for key in KEY_HEADERS if key in rows]
        rows = rows.assign(text=self._format_estimates(rows))
        sizes = rows.groupby(keys, sort=False)["n"].max()
        columns = {"n": ["" if pd.isna(n) else f"{n:,}" for n in sizes]}
        for metric, header in self._label_metrics(metrics).items():
            cells = rows[rows["metric"] == metric].set_index(keys).reindex(sizes.index)
            columns[header] = cells["text"].tolist()
            if metric in tested_metrics:
                p_header = "p" if len(tested_metrics) == 1 else f"p, {header}"
                columns[p_header] = list(map(format_p_value, cells["p_value"]))
        table = self._view.labels.apply(pd.DataFrame(columns, sizes.index).reset_index())
        if "threshold" in table:
            table["threshold"] = table["threshold"].map(format_percentage)
        table = blank_repeats(table, keys[:-1])
        if rows["endpoint"].nunique() == 1:
            caption = f"{table.pop('endpoint').iloc[0]}. {caption}"
        if rows["note"].str.contains(WIDENED_NOTE).any():
            caption += " Some intervals are slightly widened for disclosure control."
        self._page.add_table(
            name,
            exported[exported["metric"].isin(metrics)],
            caption,
            display_table=table.rename(columns=KEY_HEADERS),
            collapsed=_has_many_endpoints(rows),
        )

    def _format_estimates(self, rows: pd.DataFrame) -> list[str]:
        """Return each row as "value (lower to upper)" in percent, or else a placeholder."""
        texts = []
        for (value, lower, upper), is_suppressed in zip(
            self._format_percentages(rows, ["value", "lower", "upper"]),
            rows["n"].isna(),
            strict=True,
        ):
            interval = f" ({lower} to {upper})" if lower else ""
            texts.append(value + interval or (SUPPRESSED if is_suppressed else UNDEFINED))
        return texts

    def _format_cells(self, cells: pd.DataFrame) -> list[str]:
        counts = map(self._rule.format_rounded_count, cells["people"].astype(float))
        return [
            f"{percentage}% ({count})" if percentage else SUPPRESSED if is_hidden else f"({count})"
            for (percentage,), count, is_hidden in zip(
                self._format_percentages(cells, ["value"]),
                counts,
                cells["people"].isna(),
                strict=True,
            )
        ]

    def _format_percentages(self, rows: pd.DataFrame, columns: list[str]) -> list[list[str]]:
        """Return `columns` of each row in percent, with no digit that rounding has removed."""
        metric = rows["metric"] if "metric" in rows else rows["outcome"]
        digits = count_significant_digits(metric, rows["n"], self._rule).tolist()
        return [
            [_format_percent(value, digit_count) for value in values]
            for values, digit_count in zip(rows[columns].to_numpy(float), digits, strict=True)
        ]


def _format_percent(proportion: float, digits: int) -> str:
    """Return 100 times `proportion` with at most `digits` significant figures, or "" for NaN."""
    if proportion == 0 or abs(round(proportion, digits)) >= 1:
        return f"{100 * proportion:.0f}"
    return format_significant(100 * proportion, digits, 3 if abs(proportion) < 0.001 else 2)


def _has_many_endpoints(rows: pd.DataFrame) -> bool:
    return rows["endpoint"].nunique() > MAX_TABULATED_ENDPOINTS
