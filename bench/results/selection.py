"""A validated selection from a run's redacted results, and its table and figures."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd
from matplotlib.figure import Figure

from riskbench.core.errors import UserError, format_names
from riskbench.core.validation import validate_list
from riskbench.metrics.labels import format_percentage
from riskbench.report import curves, figures, overview
from riskbench.report.labels import Labels
from riskbench.report.page import SIMULATED
from riskbench.report.redacted_results import RedactedResults
from riskbench.report.reference import validate_reference
from riskbench.report.set_summaries import list_columns
from riskbench.report.stratum_comparison import select_stratum_rows
from riskbench.results.axes_figures import AxesView, add_title, draw_axes_grid

ENDPOINT_COLUMNS = [
    *("task", "comparison_set", "model", "endpoint", "value", "lower", "upper"),
    *list_columns("oe_ratio"),
    *list_columns("difference"),
    *("p_holm", "n", "events", "n_paired", "reference"),
]
NO_ABSOLUTE_RISKS = "It needs a model that gives absolute risks, and an endpoint with cases."
NO_PAIRS = "It needs the reference and another model, on the same people in a prospective task."
NO_STRATA = "It needs strata, as in Study(strata=['sex'])."
NO_THRESHOLDS = "It needs absolute risks, and thresholds as in Metrics(thresholds=[0.075, 0.2])."


@dataclass(frozen=True, eq=False)
class Selection:
    """The `view` of the selected endpoints and models, and the `task`, or None for the default."""

    view: AxesView
    task: str | None

    @classmethod
    def from_results(
        cls,
        results: RedactedResults,
        task: str | None,
        endpoints: str | Sequence[str] | None,
        models: str | Sequence[str] | None,
    ) -> Self:
        """Select from `results`. Raise `UserError` for an unknown name or a conflicting label."""
        selected_endpoints = _select_names("endpoints", endpoints, results.endpoints)
        selected_models = _select_names("models", models, results.models)
        validate_reference(
            "reference", results.settings.reference, selected_models or results.models
        )
        if overrides := results.settings.labels:
            labels = Labels.from_results(results)
            labels.validate_distinct("labels")
            if unused_names := [name for name in overrides if name not in labels.overrides]:
                logging.getLogger(__name__).warning(
                    "labels: nothing in the results is named %s.", format_names(unused_names)
                )
        return cls(AxesView.from_results(results, selected_endpoints, selected_models), task)

    def tabulate_summary(self, by_endpoint: bool) -> pd.DataFrame:
        """Return the table of `Results.summary`."""
        view, tasks = self.view, self._list_tasks(self.view.tasks)
        rows = overview.tabulate_endpoints(view) if view.tasks else pd.DataFrame()
        if rows.empty:
            raise self._describe_absence("summary", "It needs a prospective task with cases.")
        table = (
            rows.assign(reference=view.reference)[ENDPOINT_COLUMNS]
            if by_endpoint
            else overview.tabulate_overview(view, rows)
        )
        return table[table["task"].isin(tasks or view.tasks)].reset_index(drop=True)

    def format_summary(self) -> tuple[pd.DataFrame, str]:
        """Return the first task's opening table as text, which may be empty, and a footnote."""
        view = self.view
        note = view.results.disclosure.description
        if not view.tasks or (rows := overview.tabulate_endpoints(view)).empty:
            return pd.DataFrame(), note
        table = overview.tabulate_overview(view, rows)
        table = table[table["task"] == table["task"].iloc[0]]
        if (table["comparison_set"] > 1).any():
            note += " Models are comparable only within a block of rows."
        return overview.format_overview(view, table), note

    def plot_discrimination(self) -> Figure:
        """Return the figure of `Results.plot_discrimination`."""
        rows = self.view.by_endpoint_samples
        tasks = self._list_tasks(list(rows["task"].unique()))
        if rows.loc[rows["task"].isin(tasks or rows["task"]), "value"].isna().all():
            raise self._describe_absence("discrimination plot", "It needs an endpoint with cases.")
        return self._add_title(figures.draw_discrimination(self.view, tasks))

    def plot_differences(self) -> Figure:
        """Return the figure of `Results.plot_differences`."""
        figure = figures.draw_differences(self.view, self._list_tasks(self.view.tasks))
        if figure is None:
            raise self._describe_absence("plot of differences", NO_PAIRS)
        return self._add_title(figure)

    def plot_roc(self) -> Figure:
        """Return the figure of `Results.plot_roc`."""
        panels = self.view.split_by_endpoint(self.view.select_task("roc", self._get_curve_task()))
        return self._plot_grid(curves.ROC, panels, "ROC curve", "It needs an endpoint with cases.")

    def plot_calibration(self) -> Figure:
        """Return the figure of `Results.plot_calibration`."""
        points = figures.select_calibration_points(self.view, self._get_curve_task())
        panels = self.view.split_by_endpoint(points)
        return self._plot_grid(curves.CALIBRATION, panels, "calibration plot", NO_ABSOLUTE_RISKS)

    def plot_decision_curves(self) -> Figure:
        """Return the figure of `Results.plot_decision_curves`."""
        panels = figures.build_decision_panels(self.view, self._get_curve_task())
        return self._plot_grid(curves.DECISION, panels, "decision curve", NO_ABSOLUTE_RISKS)

    def plot_subgroups(self, variable: str | None, differences: bool) -> Figure:
        """Return the figure of `Results.plot_subgroups`."""
        view, task = self.view, self._get_curve_task()
        variables = list(select_stratum_rows(view, "metrics")["column"].unique())
        if not variables:
            raise self._describe_absence("subgroup plot", NO_STRATA)
        variable = variables[0] if variable is None and len(variables) == 1 else variable
        if variable is None or variable not in variables:
            raise _describe_unknown_name("variable", variable, variables)
        draw = figures.draw_subgroup_differences if differences else figures.draw_subgroups
        if (figure := draw(view, variable, task)) is None:
            requirement = f"It needs a level of {variable} with enough cases."
            raise self._describe_absence(
                "subgroup plot", f"{requirement} {NO_PAIRS}" if differences else requirement
            )
        label = view.labels.get("variable", variable)
        return self._add_title(figure, f"{label}: {view.describe_task(task)}")

    def plot_thresholds(self, metrics: str | Sequence[str]) -> Figure:
        """Return the figure of `Results.plot_thresholds`."""
        view, task = self.view, self._get_curve_task()
        rows = view.select_task("thresholds", task)
        if rows.empty:
            raise self._describe_absence("threshold plot", NO_THRESHOLDS)
        names = _select_names("metrics", metrics, list(rows["metric"].unique())) or []
        row_labels = {
            f"{endpoint} {threshold}": (
                f"{view.labels.get('endpoint', endpoint)}, ≥{format_percentage(threshold)}"
            )
            for endpoint in view.endpoints
            for threshold in sorted(set(rows["threshold"]))
        }
        keys = map("{} {}".format, rows["endpoint"], rows["threshold"])
        plot = view.build_forest_plot(
            rows.assign(row=list(keys)),
            [],
            rows=list(row_labels),
            row_labels=row_labels,
            panels={name: view.labels.get("metric", name) for name in names},
            key_columns=("row", "metric", "model"),
            axis_label="Percentage (95% CI)",
            reference_value=None,
            percent=True,
        )
        if plot.plotted_rows.empty:
            raise self._describe_absence("threshold plot", "It needs an endpoint with cases.")
        return self._add_title(plot.to_figure(), view.describe_task(task))

    def _plot_grid(
        self, plot: curves.PlotType, panels: figures.Panels, subject: str, requirement: str
    ) -> Figure:
        if not panels:
            if self.view["roc"].empty:
                requirement += " Curves are computed only for the protocols in Metrics.detailed."
            raise self._describe_absence(subject, requirement)
        figure = draw_axes_grid(plot, panels, self.view.styles)
        return self._add_title(figure, self.view.describe_task(self._get_curve_task()))

    def _add_title(self, figure: Figure, title: str = "") -> Figure:
        parts = [title, SIMULATED * self.view.metadata.simulated]
        return add_title(figure, ". ".join(filter(None, parts)))

    def _list_tasks(self, available: Sequence[str]) -> list[str]:
        """Return `task` in a list, which is empty for the default."""
        if self.task is not None and self.task not in available:
            raise _describe_unknown_name("task", self.task, available)
        return [] if self.task is None else [self.task]

    def _get_curve_task(self) -> str:
        return (self._list_tasks(self.view.metadata.drawn) or [self.view.main_task])[0]

    def _describe_absence(self, subject: str, requirement: str) -> UserError:
        message = f"These results have no {subject}. {requirement}"
        if limit := self.view.results.settings.hide_up_to:
            message += f" With hide_up_to={limit}, small counts are suppressed; 0 shows them."
        return UserError(message)


def _select_names(
    argument: str, requested: str | Sequence[str] | None, available: Sequence[str]
) -> list[str] | None:
    if requested is None:
        return None
    names = [requested] if isinstance(requested, str) else list(requested)
    validate_list(argument, names, str, allow_empty=False)
    if unknown_names := [name for name in names if name not in available]:
        raise _describe_unknown_name(argument, unknown_names[0], available)
    return names


def _describe_unknown_name(argument: str, name: object, available: Sequence[str]) -> UserError:
    choices = format_names(available, 30) or "none"
    return UserError(f"{argument}={name!r} is not available here. Valid values: {choices}.")
