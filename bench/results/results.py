"""The results of `evaluate`, with their summary table, figures and report.

The report's modules are imported on first use, since they import Matplotlib.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

import pandas as pd

from riskbench.core.errors import format_names
from riskbench.disclosure.settings import ReportSettings
from riskbench.disclosure.settings_allowlist import FILTER
from riskbench.evaluation.evaluator import Evaluation
from riskbench.report import RunMetadata, write_report
from riskbench.report.redacted_results import RedactedResults

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from riskbench.results.selection import Selection

USAGE = "See summary(), the plot_* methods and write_report(). The exact tables are attributes"


class SelectionOptions(TypedDict, total=False):
    """The keyword arguments of `Results.summary` and of the plot methods."""

    task: str | None
    endpoints: str | Sequence[str] | None
    models: str | Sequence[str] | None
    reference: str | None
    labels: Mapping[str, str] | None
    hide_up_to: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Results(Evaluation):
    """The results of `evaluate`: the exact tables of `Evaluation`, and methods that present them.

    The representation, `summary`, the plots and `write_report` apply the report's disclosure
    control. The tables, such as `metrics` and `comparisons`, do not. No attribute has a row per
    person, but `influence` is nearly person-level. `summary` and each `plot_*` method take these
    keyword arguments:

        task: A task's name. The default is the report's choice, which has the longest horizon.
        endpoints, models: A name or a list of names. The default is all, of which a figure shows
            at most 36 endpoints. Holm's adjustment is across the selected endpoints.
        reference: The model with which the others are compared, as in `report.reference`.
        labels: Display names, as in `report.labels`. Tables of numbers keep the names.
        hide_up_to: Counts from 1 to this threshold are suppressed; by default 20. With 0, or on a
            simulated cohort, nothing is suppressed or rounded.

    They raise `UserError` if a name is unknown, or if the run has nothing to plot. A figure is not
    registered with pyplot, and has an Axes for each panel.
    """

    _metadata: RunMetadata
    #: The result of `format_filter_by_threshold`.
    _filter_texts: Mapping[int, str]

    def __repr__(self) -> str:
        return f"<Results: {self._describe_run()}\n{USAGE}: {self._list_tables()}.>"

    def _repr_html_(self) -> str:
        table, note = self._select({}).format_summary()
        paragraphs = [f"Results: {self._describe_run()}", note, f"{USAGE}: {self._list_tables()}."]
        heading, *footer = (f"<p>{escape(text)}</p>" for text in paragraphs)
        body = table.to_html(index=False, border=0, escape=True) if len(table) else ""
        # The classes keep Jupyter from typesetting dollar signs in names.
        return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{body}{"".join(footer)}</div>'

    def summary(
        self, *, by_endpoint: bool = False, **options: Unpack[SelectionOptions]
    ) -> pd.DataFrame:
        """Return the report's opening table as numbers, for `task` or else every ranking task.

        It has the columns of `overview.csv`, with a row per task, comparison set and model. If
        `by_endpoint`, it has those of `overview_by_endpoint.csv`. `Results` lists the `options`.
        """
        return self._select(options).tabulate_summary(by_endpoint)

    def plot_discrimination(self, **options: Unpack[SelectionOptions]) -> "Figure":
        """Return a forest plot of the headline metric. `Results` lists the `options`."""
        return self._select(options).plot_discrimination()

    def plot_differences(self, **options: Unpack[SelectionOptions]) -> "Figure":
        """Return a forest plot of the differences from `reference`. See `Results` for `options`."""
        return self._select(options).plot_differences()

    def plot_roc(self, **options: Unpack[SelectionOptions]) -> "Figure":
        """Return ROC curves, in a panel per endpoint. `Results` lists the `options`."""
        return self._select(options).plot_roc()

    def plot_calibration(self, **options: Unpack[SelectionOptions]) -> "Figure":
        """Return calibration plots, in a panel per endpoint. `Results` lists the `options`."""
        return self._select(options).plot_calibration()

    def plot_decision_curves(self, **options: Unpack[SelectionOptions]) -> "Figure":
        """Return decision curves, in a panel per endpoint. `Results` lists the `options`."""
        return self._select(options).plot_decision_curves()

    def plot_subgroups(
        self,
        variable: str | None = None,
        *,
        differences: bool = False,
        **options: Unpack[SelectionOptions],
    ) -> "Figure":
        """Return a forest plot of the headline metric in the strata of `variable`.

        Args:
            variable: A column of `Study.strata`, without its bins. It is optional if there is one.
            differences: Whether to plot the paired differences from `reference` instead.
            **options: See `Results`.
        """
        return self._select(options).plot_subgroups(variable, differences)

    def plot_thresholds(
        self,
        metrics: str | Sequence[str] = ("sensitivity", "specificity", "ppv", "npv"),
        **options: Unpack[SelectionOptions],
    ) -> "Figure":
        """Return a forest plot at each of `Metrics.thresholds`, with a panel for each of `metrics`.

        `metrics` may include `net_benefit` and `high_risk_proportion`. `Results` lists `options`.
        """
        return self._select(options).plot_thresholds(metrics)

    def write_report(
        self,
        directory: str | Path,
        *,
        reference: str | None = None,
        labels: Mapping[str, str] | None = None,
        hide_up_to: int = ReportSettings.hide_up_to,
        published: bool = False,
    ) -> Path:
        """Write the command line's report to `directory`, and return the path of its `index.html`.

        An earlier report there is replaced. The other arguments are the settings under `report`.

        Raises:
            UserError: A setting is invalid, or a file that is not from a report would be replaced.
        """
        settings = ReportSettings(hide_up_to, published, reference=reference, labels=labels)
        directory = Path(directory).expanduser()
        write_report(directory, self.tables, self._get_metadata(settings), settings, self.influence)
        return directory / "index.html"

    def _select(self, options: SelectionOptions) -> "Selection":
        from riskbench.results.selection import Selection

        if unknown_names := sorted(set(options) - SelectionOptions.__optional_keys__):
            valid_names = ", ".join(sorted(SelectionOptions.__optional_keys__))
            raise TypeError(f"There is no argument {unknown_names[0]}. Valid ones: {valid_names}.")
        settings = ReportSettings(
            options.get("hide_up_to", ReportSettings.hide_up_to),
            reference=options.get("reference"),
            labels=options.get("labels"),
        )
        results = RedactedResults.from_tables(self.tables, self._get_metadata(settings), settings)
        results = replace(results, influence=self.influence)
        return Selection.from_results(
            results, options.get("task"), options.get("endpoints"), options.get("models")
        )

    def _get_metadata(self, settings: ReportSettings) -> RunMetadata:
        threshold = max(key for key in self._filter_texts if key <= settings.hide_up_to)
        texts = self._metadata.settings | {FILTER: self._filter_texts[threshold]}
        return replace(self._metadata, settings=texts)

    def _describe_run(self) -> str:
        """Return one sentence, without counts of people or names that come from the data."""
        metadata, models = self._metadata, list(self.metrics["model"].unique())
        cohort = f"{metadata.cohort}{' (simulated people)' * metadata.simulated}"
        text = (
            f"cohort {cohort}; models {format_names(models)}; tasks "
            f"{format_names(metadata.tasks, 4)}; endpoints: {self.metrics['endpoint'].nunique():,}"
        )
        if absent_models := [name for name in metadata.model_notes if name not in models]:
            text += f"; failed or skipped: {format_names(absent_models)}"
        return f"{text}."

    def _list_tables(self) -> str:
        return ", ".join(name for name, table in self.tables.items() if len(table))
