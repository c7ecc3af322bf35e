"""The main figures of a run, each drawn from a `ReportView` and returned.

A function returns None if there is nothing to plot. `Page.add_figure` adds a title and saves the
files. Tasks are given by name, and default to the run's main ones.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from riskbench.report import curves, ranking
from riskbench.report.stratum_comparison import (
    compare_within_strata,
    list_strata,
    select_heterogeneity_tests,
    select_stratum_rows,
)
from riskbench.report.style import RC_PARAMS
from riskbench.report.view import ReportView
from riskbench.scoring.scorer import OVERALL_STRATUM

MAX_PANELS, MAX_FEATURED_ENDPOINTS, MAX_STRATUM_PANELS = 4, 4, 5
KEYS = ["model", "task", "endpoint"]
Panels = list[tuple[str, pd.DataFrame]]


@rc_context(RC_PARAMS)
def draw_discrimination(view: ReportView, tasks: Sequence[str] = ()) -> Figure:
    """Return a forest plot of the headline metric by endpoint, with a panel for each of `tasks`."""
    tasks = tasks or (view.tasks or view.metadata.drawn)[:MAX_PANELS]
    return view.build_forest_plot(view.by_endpoint_samples, tasks).to_figure()


@rc_context(RC_PARAMS)
def draw_differences(view: ReportView, tasks: Sequence[str] = ()) -> Figure | None:
    """Return a forest plot of the paired differences from the reference, by endpoint and task."""
    rows = select_reference_differences(view)
    tasks = [task for task in tasks or view.tasks if task in set(rows["task"])][:MAX_PANELS]
    if not tasks:
        return None
    return view.build_difference_plot(rows, tasks, _label_difference(view)).to_figure()


@rc_context(RC_PARAMS)
def draw_oe_ratios(view: ReportView, tasks: Sequence[str] = ()) -> Figure | None:
    """Return a forest plot of the O/E ratio by endpoint, with a panel for each of `tasks`."""
    rows = view.overall[view.overall["metric"] == "oe_ratio"]
    estimated_tasks = set(rows.dropna(subset="value")["task"])
    tasks = [task for task in tasks or view.curve_tasks if task in estimated_tasks][:MAX_PANELS]
    if not tasks:
        return None
    axis_label = "Observed/expected (O/E) ratio (95% CI)"
    return view.build_forest_plot(
        rows, tasks, axis_label=axis_label, reference_value=1, log=True
    ).to_figure()


@rc_context(RC_PARAMS)
def draw_roc_curves(view: ReportView, task: str = "") -> Figure | None:
    """Return the ROC curves of `task` in each endpoint's common sample, in a panel per endpoint."""
    panels = view.split_by_endpoint(view.select_task("roc", task or view.main_task))
    return curves.draw_grid(curves.ROC, panels, view.styles) if panels else None


@rc_context(RC_PARAMS)
def draw_calibration(view: ReportView, task: str = "") -> Figure | None:
    """Return the calibration plots of `task`, with smooth curves and the distribution of risk."""
    panels = view.split_by_endpoint(select_calibration_points(view, task or view.main_task))
    return curves.draw_grid(curves.CALIBRATION, panels, view.styles) if panels else None


@rc_context(RC_PARAMS)
def draw_decision_curves(view: ReportView, task: str = "") -> Figure | None:
    """Return the decision curves of `task`, overlaid in each endpoint's common sample."""
    panels = build_decision_panels(view, task or view.main_task)
    return curves.draw_grid(curves.DECISION, panels, view.styles) if panels else None


def build_decision_panels(view: ReportView, task: str) -> Panels:
    """Return a title and the decision curves of `task`, for each endpoint and sample."""
    panels = []
    for title, rows in view.split_by_endpoint(select_decision_points(view, task)):
        if not rows["sample"].any():
            panels.append((title, rows))
            continue
        for model, sample_rows in rows.groupby("sample"):
            subtitle = f"\nsample of {view.labels.get('model', str(model))}" if model else ""
            panels.append((title + subtitle, sample_rows))
    return panels


@rc_context(RC_PARAMS)
def draw_subgroups(view: ReportView, variable: str, task: str = "") -> Figure | None:
    """Return a forest plot of the headline metric for `task`, in the strata of `variable`."""
    task, rows = task or view.main_task, select_stratum_rows(view, "metrics")
    rows = rows[
        (rows["column"] == variable)
        & (rows["task"] == task)
        & (rows["metric"] == view.metadata.headline)
    ]
    estimates = rows[ranking.has_enough_cases(rows)].dropna(subset="value")
    if estimates.empty:
        return None
    rows, options = _arrange_strata(view, estimates, view.headline[view.headline["task"] == task])
    return view.build_forest_plot(rows, [], **options).to_figure()


@rc_context(RC_PARAMS)
def draw_subgroup_differences(view: ReportView, variable: str, task: str = "") -> Figure | None:
    """Return a forest plot of the differences from the reference, in the strata of `variable`."""
    task, comparison = task or view.main_task, compare_within_strata(view).get(variable)
    if comparison is None:
        return None
    paired, overall = comparison.differences, select_reference_differences(view)
    tested = paired[(paired["task"] == task) & paired["p_holm"].notna()]
    if tested.empty:
        return None
    rows, options = _arrange_strata(view, tested, overall[overall["task"] == task])
    tests = select_heterogeneity_tests(view, variable, task)
    if len(models := tested["model"].unique()) == 1:
        tests = tests[(tests["model"] == models[0]) & (tests["reference"] == view.reference)]
        for endpoint, p in zip(tests["endpoint"], tests["p_holm"], strict=True):
            if endpoint in options["panels"]:
                options["panels"][endpoint] += (
                    f"\nheterogeneity p {ranking.format_p_value(p, '= ')}"
                )
    plot = view.build_difference_plot(rows, [], _label_difference(view), **options)
    return plot.to_figure()


def select_reference_differences(view: ReportView) -> pd.DataFrame:
    """Return the defined paired differences from the reference model, with their tests."""
    rows = view.differences
    return rows[rows["reference"] == view.reference].dropna(subset="value")


def select_calibration_points(view: ReportView, task: str) -> pd.DataFrame:
    """Return the rows of `task` for `curves.CALIBRATION`, with the table of each in `curve`.

    Only the models and endpoints that have a bin with positive risks are included.
    """
    bins = view.select_task("calibration", task)
    bins = bins[(bins["mean_risk"] > 0) & (bins["observed_risk"] > 0)] if len(bins) else bins
    parts = [bins.assign(curve=curves.BINS)]
    for table in (curves.SMOOTH, curves.DISTRIBUTION):
        if len(bins) and len(rows := view.select_task(table, task)):
            parts.append(rows.merge(bins[KEYS].drop_duplicates()).assign(curve=table))
    return pd.concat(parts, ignore_index=True)


def select_decision_points(view: ReportView, task: str) -> pd.DataFrame:
    """Return the decision curves of `task`, in the common sample of the endpoints that have one.

    `sample` is blank for curves that can be overlaid. It names a model that predicts part of the
    risk set, if the common sample's curves are suppressed or were not stored.
    """
    separate, common = (
        view.select_task(name, task) for name in ("decision", "head_to_head_decision")
    )
    partial = view.headline.loc[view.headline["partial"], KEYS]
    separate = separate[~separate["endpoint"].isin(common["endpoint"])]
    is_partial = pd.MultiIndex.from_frame(separate[KEYS]).isin(pd.MultiIndex.from_frame(partial))
    parts = [
        separate.assign(sample=separate["model"].where(is_partial, "")),
        common.assign(sample=""),
    ]
    if not (parts := [part.dropna(subset="net_benefit") for part in parts if len(part)]):
        return common.assign(sample="")
    return pd.concat(parts, ignore_index=True)


def select_common_sample_rows(view: ReportView) -> pd.DataFrame:
    """Return the headline metric's rows in the common sample of each task and endpoint."""
    rows = view.headline_samples[view.headline_samples["n"].fillna(1) > 0]
    cells = [rows["task"], rows["endpoint"]]
    has_common = rows["is_common"].groupby(cells).transform("any")
    is_uniform = rows["sample"].groupby(cells).transform("nunique") == 1
    return rows[rows["is_common"] | (~has_common & is_uniform)].drop(columns="partial")


def select_head_to_head_endpoints(view: ReportView) -> list[str]:
    """Return the endpoints with a clinical score or missing predictions, else the most frequent."""
    candidates = dict.fromkeys(
        [*view.featured_endpoints, *view["head_to_head"]["endpoint"].unique()]
    )
    top_by_events = list(view.event_counts[view.endpoints].nlargest(2).index)
    fallback = view.endpoints if len(view.endpoints) <= MAX_FEATURED_ENDPOINTS else top_by_events
    return [name for name in candidates if name in view.endpoints][
        :MAX_FEATURED_ENDPOINTS
    ] or fallback


def build_head_to_head_panels(view: ReportView, tasks: Sequence[str]) -> Panels:
    """Return a title and ROC points for each head-to-head endpoint in each of `tasks`.

    The points have a `legend` column: the model's label and headline metric, separated by a tab.
    """
    values = select_common_sample_rows(view).dropna(subset="value")
    endpoints = select_head_to_head_endpoints(view)
    points = view["roc"][view["roc"]["endpoint"].isin(endpoints)]
    legends = [
        f"{view.labels.get('model', model)}\t{value:.3f}"
        for model, value in values[["model", "value"]].to_numpy()
    ]
    points = points.merge(values[KEYS].assign(legend=legends), on=KEYS)
    panels = [
        (
            f"{view.labels.get('endpoint', endpoint)}\n{view.describe_task(task)}",
            points[(points["endpoint"] == endpoint) & (points["task"] == task)],
        )
        for task in tasks
        for endpoint in endpoints
    ]
    return [(title, rows) for title, rows in panels if len(rows)]


def _label_difference(view: ReportView) -> str:
    return f"Difference in {view.metric_name} from {view.reference_label}"


def _arrange_strata(
    view: ReportView, estimates: pd.DataFrame, overall: pd.DataFrame
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the rows and the `ForestPlot` fields for stratified `estimates`.

    With few endpoints, each has a panel whose rows are the strata and the `overall` estimates.
    Otherwise each of the strata with the most events has a panel.
    """
    strata = [name for name in list_strata(view) if name in set(estimates["stratum"])]
    endpoints = [name for name in view.endpoints if name in set(estimates["endpoint"])]
    if 0 < len(endpoints) <= MAX_PANELS:
        rows = pd.concat([estimates, overall.merge(estimates[KEYS].drop_duplicates())])
        return rows.reset_index(drop=True), {
            "rows": [*strata, OVERALL_STRATUM],
            "row_labels": view.labels.by_kind["stratum"],
            "panels": {name: view.labels.get("endpoint", name) for name in endpoints},
            "key_columns": ("stratum", "endpoint", "model"),
        }
    event_counts = estimates.groupby("stratum")["events"].sum().astype(float)
    largest = event_counts.nlargest(MAX_STRATUM_PANELS).index
    return estimates, {
        "panels": {name: view.labels.get("stratum", name) for name in strata if name in largest},
        "key_columns": ("endpoint", "stratum", "model"),
    }
