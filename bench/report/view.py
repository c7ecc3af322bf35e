"""The selections of tasks, endpoints and samples that a run's report sections share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pandas as pd

from riskbench.core.errors import format_names
from riskbench.disclosure.precision import format_ratios
from riskbench.report import mean_intervals
from riskbench.report.forest_plots import ForestPlot
from riskbench.report.labels import Labels
from riskbench.report.metadata import RunMetadata
from riskbench.report.ranking import add_difference_tests, has_enough_cases
from riskbench.report.redacted_results import RedactedResults
from riskbench.report.reference import choose_reference
from riskbench.report.style import PlotStyle, assign_styles
from riskbench.scoring.common_sample import (
    TASK_ENDPOINT,
    format_sample_size,
    label_samples,
    mark_partial,
    select_common_samples,
    select_comparison_sets,
)
from riskbench.scoring.scorer import OVERALL_STRATUM

MAX_PLOTTED_ENDPOINTS = 36
PARTIAL_SAMPLE_LABEL = "evaluated in part of the risk set"
CONSERVATIVE_LIMITS = (
    "The CI of a mean or median comes from the individual limits, which is conservative: it "
    "assumes that the estimates are perfectly correlated."
)


@dataclass(frozen=True, eq=False)
class ReportView:
    """A run's redacted `results` and its models' plot `styles`, with derived selections.

    Indexing by name returns a result table. Tables hold names, and `labels` has display names.
    """

    results: RedactedResults
    styles: dict[str, PlotStyle]
    #: Whether to plot every endpoint, as when the user selected them.
    plot_all_endpoints: bool = False

    @classmethod
    def from_results(
        cls,
        results: RedactedResults,
        endpoints: Sequence[str] | None = None,
        models: Sequence[str] | None = None,
    ) -> Self:
        """Return the view of `results`, for all or the given `endpoints` and `models`.

        Each model keeps the colour that it has in the complete report.
        """
        styles, results = assign_styles(results.models), results.select_subset(endpoints, models)
        labels = Labels.from_results(results)
        # An unused entry of `report.labels` may name a suppressed level or endpoint.
        settings = replace(results.settings, labels=labels.overrides or None)
        return cls(
            replace(results, settings=settings),
            {
                name: style._replace(label=labels.get("model", name))
                for name, style in styles.items()
            },
            plot_all_endpoints=endpoints is not None,
        )

    @cached_property
    def labels(self) -> Labels:
        """The display names, as in `labels.get("model", "pce")` or `labels.apply(table)`."""
        return Labels.from_results(self.results)

    @cached_property
    def intervals(self) -> mean_intervals.IntervalStore:
        """The confidence intervals of means across endpoints."""
        saved = mean_intervals.parse_intervals(self.results.tables.get(mean_intervals.TABLE))
        return mean_intervals.IntervalStore(saved, self.results.settings.hide_up_to > 0)

    @cached_property
    def reference(self) -> str:
        """The name of the model with which the others are compared."""
        return choose_reference(self.results.settings.reference, self.metadata, self.headline)

    @property
    def reference_label(self) -> str:
        """The display name of `reference`."""
        return self.labels.get("model", self.reference)

    @property
    def metadata(self) -> RunMetadata:
        return self.results.metadata

    @property
    def metric_name(self) -> str:
        """The display name of the headline metric."""
        return self.labels.get("metric", self.metadata.headline)

    def __getitem__(self, table: str) -> pd.DataFrame:
        return self.results.tables[table]

    def select_task(self, table: str, task: str) -> pd.DataFrame:
        """Return the rows of `table` for `task`. A stored report that lacks the table has none."""
        rows = self.results.tables.get(table)
        if rows is None or rows.empty:
            return pd.DataFrame(columns=["model", *TASK_ENDPOINT])
        return rows[rows["task"] == task]

    @cached_property
    def overall(self) -> pd.DataFrame:
        """The unstratified rows of the metrics table, with the column `partial`."""
        return mark_partial(
            self["metrics"][self["metrics"]["stratum"] == OVERALL_STRATUM], self["flow"]
        )

    @cached_property
    def headline(self) -> pd.DataFrame:
        """The rows of `overall` for the headline metric."""
        return self.overall[self.overall["metric"] == self.metadata.headline]

    @cached_property
    def headline_samples(self) -> pd.DataFrame:
        return self.samples[self.samples["metric"] == self.metadata.headline]

    @cached_property
    def samples(self) -> pd.DataFrame:
        """The overall rows on each model's own sample and on common samples, as labelled."""
        return label_samples(self.overall, self["head_to_head"])

    @cached_property
    def comparison_sets(self) -> pd.DataFrame:
        """The headline rows of each task's comparison sets. Set 1 gives the task's ranking."""
        return select_comparison_sets(self.headline_samples, unranked=self.oracle_models)

    @cached_property
    def by_endpoint_samples(self) -> pd.DataFrame:
        """A headline row for each task, endpoint and model: on the common sample of the endpoint's
        models where the run has an estimate on one, and otherwise on the model's own.
        """
        return select_common_samples(self.headline_samples)

    @cached_property
    def paired(self) -> pd.DataFrame:
        """The unstratified paired differences."""
        return self["comparisons"][self["comparisons"]["stratum"] == OVERALL_STRATUM]

    @cached_property
    def differences(self) -> pd.DataFrame:
        """The rows of `paired` for `tasks`, with the columns of `add_difference_tests`."""
        return add_difference_tests(self.paired[self.paired["task"].isin(self.tasks)])

    @cached_property
    def oracle_models(self) -> list[str]:
        """The oracle models, which are not ranked. Empty if the run has no other model."""
        models = self.results.models
        oracles = [name for name in models if name in self.metadata.oracle_models]
        return oracles if len(oracles) < len(models) else []

    def exclude_oracles(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of `table` in which neither `model` nor `reference` is an oracle."""
        names = table.columns.intersection(["model", "reference"])
        return table[~table[names].isin(self.oracle_models).any(axis="columns")]

    @cached_property
    def tasks(self) -> list[str]:
        """The tasks that rank models, with the longest horizon first."""
        return list_ranking_tasks(self.metadata, self.headline)

    @cached_property
    def curve_tasks(self) -> list[str]:
        """The prospective tasks with curves, in the order of `tasks` where they are in it."""
        plotted_tasks = [
            task for task in self.metadata.drawn if task not in self.metadata.not_prospective
        ]
        return list(
            dict.fromkeys([*(task for task in self.tasks if task in plotted_tasks), *plotted_tasks])
        )

    @property
    def main_task(self) -> str:
        """The first task with curves, prospective if any is."""
        return (self.curve_tasks or self.metadata.drawn)[0]

    @cached_property
    def featured_endpoints(self) -> list[str]:
        """The endpoints with more than the minimum number of models, as with a clinical score."""
        models = self._estimates.groupby("endpoint", sort=False)["model"].agg(frozenset)
        model_counts = models.map(len)
        ordered = (
            model_counts[model_counts > model_counts.min()]
            .sort_values(ascending=False, kind="stable")
            .index
        )
        # Endpoints that add a model come first, so that a few panels cover every score.
        covered_models, priority_endpoints = set[str](), []
        for endpoint in ordered:
            priority_endpoints += [endpoint] * bool(models[endpoint] - covered_models)
            covered_models |= models[endpoint]
        return list(dict.fromkeys([*priority_endpoints, *ordered]))

    @cached_property
    def endpoints(self) -> list[str]:
        """The endpoints to plot, in descending order of their highest headline metric."""
        rows = self.by_endpoint_samples
        first_task_rows = rows[rows["task"].isin(self.tasks[:1])]
        events = self.event_counts.copy()
        events[self.featured_endpoints[: MAX_PLOTTED_ENDPOINTS // 3]] = float("inf")
        selected = (
            events.index
            if self.plot_all_endpoints
            else events.nlargest(MAX_PLOTTED_ENDPOINTS).index
        )
        max_values = first_task_rows.groupby("endpoint")["value"].max().reindex(selected)
        return list(max_values.sort_values(ascending=False, kind="stable").index)

    @cached_property
    def event_counts(self) -> "pd.Series[float]":
        """Each endpoint's largest event count across tasks."""
        return self._estimates.groupby("endpoint", sort=False)["events"].max().astype(float)

    @cached_property
    def estimated_endpoints(self) -> list[str]:
        return list(self.event_counts.index)

    @cached_property
    def _estimates(self) -> pd.DataFrame:
        return self.headline.dropna(subset="value")

    def describe_task(self, task: str) -> str:
        """Return the display name of `task`, such as "10-year risk"."""
        return self.labels.get("task", task)

    def select_protocol(self, protocol: str, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the `rows` of the tasks of `protocol`, with `cutoff`, `start` and `stop` in years.

        Summaries across landmarks are excluded.
        """
        tasks = pd.DataFrame(self.metadata.tasks).T.query("protocol == @protocol")
        times = tasks[["cutoff", "start", "stop"]].astype(float)
        return rows.join(times, on="task", how="inner")

    def build_forest_plot(
        self, table: pd.DataFrame, tasks: Sequence[str], **options: Any
    ) -> ForestPlot:
        """Return a forest plot of `table`, with a row per endpoint and a panel for each of `tasks`.

        With only one endpoint, the rows are the models.
        `options` override the `ForestPlot` fields, whose defaults suit the headline metric.
        """
        # An estimate from few cases with no interval would appear to be the most precise.
        table = table[table["lower"].notna() | has_enough_cases(table)]
        table = table.assign(pale=~has_enough_cases(table))
        if "partial" in table and "hollow" not in table:
            table = table.assign(hollow=table["partial"])
        endpoints = table.loc[table["task"].isin(tasks) & table["value"].notna(), "endpoint"]
        if len(endpoints := endpoints.drop_duplicates()) == 1:
            title = self.labels.get("endpoint", endpoints.iloc[0])
            options = {
                "panels": {task: f"{title}\n{self.describe_task(task)}" for task in tasks},
                "rows": list(self.styles),
                "row_labels": self.labels.by_kind["model"],
                "key_columns": ("model", "task", "model"),
                **options,
            }
        options = {
            "panels": {task: self.describe_task(task) for task in tasks},
            "rows": self.endpoints,
            "row_labels": self.labels.by_kind["endpoint"],
            "axis_label": f"{self.metric_name} (95% CI)",
            "reference_value": 0.5,
            "hollow_label": PARTIAL_SAMPLE_LABEL,
            **options,
        }
        return ForestPlot(table, styles=self.styles, **options)

    def build_difference_plot(
        self, differences: pd.DataFrame, tasks: Sequence[str], axis_label: str, **options: Any
    ) -> ForestPlot:
        """Return a forest plot of `differences`, with hollow markers for nonsignificant ones."""
        return self.build_forest_plot(
            differences.assign(hollow=~differences["clear"]),
            tasks,
            axis_label=f"{axis_label} (95% CI)",
            reference_value=0,
            hollow_label="not significant after Holm's adjustment",
            **options,
        )

    def split_by_endpoint(self, table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
        """Return a title and the rows of `table` for each plotted endpoint that it has."""
        rows = table.groupby("endpoint", sort=False).indices
        return [
            (" ".join(self.labels.get("endpoint", name).split()), table.iloc[rows[name]])
            for name in self.endpoints
            if name in rows
        ]

    def format_endpoints(self, endpoints: Iterable[str], max_count: int = 10) -> str:
        """Return the labels of the first `max_count` of `endpoints`, as a list in a sentence."""
        return format_names(self.labels.get_all("endpoint", endpoints), max_count)

    def describe_samples(self, rows: pd.DataFrame) -> str:
        """Return a caption's sentences on the samples of `rows`, from `by_endpoint_samples`."""
        rows = rows[rows["endpoint"].isin(self.endpoints)].dropna(subset="value")
        if rows.empty:
            return ""
        is_mixed = rows.groupby(TASK_ENDPOINT)["sample"].transform("nunique") > 1
        text = f"Per endpoint, {describe_size(rows)}."
        if len(common := rows[rows["is_common"]]):
            groups = common.groupby("endpoint", sort=False)
            names = format_names(
                f"{self.labels.get('endpoint', str(name))} ({describe_size(endpoint_rows)})"
                for name, endpoint_rows in groups
            )
            text += f" Models are evaluated in their common sample for {names}."
        if is_mixed.any():
            names = self.format_endpoints(rows.loc[is_mixed, "endpoint"].unique())
            text += f" No common sample is available for {names}, so values are not comparable."
        return text

    def format_counts(self, rounded: "pd.Series[Any]") -> list[str]:
        """Return the `rounded` counts as text, without the prefix "about". NA is a suppressed
        count.
        """
        suppressed_text = self.results.disclosure.format_rounded_count(float("nan"))
        return [suppressed_text if pd.isna(count) else f"{count:,.0f}" for count in rounded]

    def format_sample_sizes(self, rounded: "pd.Series[Any]") -> list[str]:
        """Return the `rounded` sizes of samples as text. NA is suppressed, but need not be small.

        A sample's size is suppressed with its estimates if it has few cases, however large it is.
        """
        return ["suppressed" if pd.isna(count) else f"{count:,.0f}" for count in rounded]


def list_ranking_tasks(metadata: RunMetadata, headline: pd.DataFrame) -> list[str]:
    """Return the prospective tasks of `headline` that rank models, with the longest horizon first.

    Landmark tasks are represented by their pooled summary.
    """
    protocol_by_task = dict(zip(headline["task"], headline["protocol"], strict=True))
    pooled = {
        p: t for t, p in protocol_by_task.items() if t not in metadata.tasks and t == f"{p}_pooled"
    }
    plotted_tasks = dict.fromkeys(
        pooled.get(protocol_by_task.get(task), task) for task in metadata.drawn
    )
    static_tasks = [task for task, protocol in protocol_by_task.items() if protocol == "static"]
    horizons = {task: times["stop"] - times["start"] for task, times in metadata.tasks.items()}
    ordered = [
        *sorted(plotted_tasks, key=lambda task: -horizons.get(task, 0)),
        *static_tasks,
        *pooled.values(),
    ]
    excluded_protocols = {metadata.tasks[task]["protocol"] for task in metadata.not_prospective}
    eligible_tasks = {
        task for task, protocol in protocol_by_task.items() if protocol not in excluded_protocols
    }
    return [task for task in dict.fromkeys(ordered) if task in eligible_tasks]


def format_estimates(table: pd.DataFrame, format_spec: str = ".3f") -> list[str]:
    """Return each row of `table` as "value (lower to upper)", or "" if `value` is missing."""
    return [
        ""
        if pd.isna(value)
        else f"{value:{format_spec}}"
        + ("" if pd.isna(low) else f" ({low:{format_spec}} to {high:{format_spec}})")
        for value, low, high in table[["value", "lower", "upper"]].to_numpy(float)
    ]


def format_ratio_estimates(table: pd.DataFrame) -> list[str]:
    """Return O/E ratios or calibration slopes as `format_estimates` does, to two decimals."""
    values, lower, upper = (format_ratios(table[name]) for name in ("value", "lower", "upper"))
    return [
        f"{value} ({low} to {high})" if value and low else value
        for value, low, high in zip(values, lower, upper, strict=True)
    ]


def blank_repeats(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Return `table` with "" where `columns`, from the left, repeat those of the previous row."""
    is_repeated = (table[list(columns)] == table[list(columns)].shift()).cummin(axis="columns")
    return table.assign(**{name: table[name].mask(is_repeated[name], "") for name in columns})


def format_values(values: "pd.Series[float]", format_spec: str) -> "pd.Series[str]":
    """Return `values` formatted with `format_spec`, with "" for missing values."""
    return values.map(lambda value: "" if pd.isna(value) else f"{value:{format_spec}}")


def format_quantity(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_size(rows: pd.DataFrame) -> str:
    """Return "n = ...", with the range of the column `n` of `rows`."""
    return f"n = {format_sample_size(rows['n'].min(), rows['n'].max())}"


def fill_limits(rows: pd.DataFrame, minimum: float, maximum: float) -> pd.DataFrame:
    """Return `rows` with the metric's whole range as the CI of each estimate that has none.

    The mean of the limits across rows is then still conservative.
    """
    has_value = rows["value"].notna()
    return rows.assign(
        lower=rows["lower"].fillna(minimum).where(has_value),
        upper=rows["upper"].fillna(maximum).where(has_value),
    )


def compute_common_means(
    rows: pd.DataFrame, across: str, unranked: Sequence[str] = ()
) -> pd.DataFrame:
    """Return the mean `value` of each `model` at each value of the column `across`.

    `rows` come from `ReportView.headline_samples`. The models are those of comparison set 1, and
    `endpoints` counts those with a value at every step, so that the means are comparable. `n_min`
    and `n_max` give the range of the sample size per endpoint, and `lower` and `upper` are the
    limits of `CONSERVATIVE_LIMITS`. `unranked` names the oracle models.
    """
    selected = select_comparison_sets(
        rows.assign(scope=0), within=["scope"], units=TASK_ENDPOINT, unranked=unranked
    )
    selected = selected[selected["comparison_set"] == 1]
    step_counts = selected.groupby("endpoint")[across].transform("nunique")
    grouped = fill_limits(selected[step_counts == selected[across].nunique()], 0, 1).groupby(
        ["model", across], sort=False
    )
    return grouped.agg(
        value=("value", "mean"),
        endpoints=("endpoint", "nunique"),
        n_min=("n", "min"),
        n_max=("n", "max"),
        lower=("lower", "mean"),
        upper=("upper", "mean"),
    ).reset_index()


def describe_means(means: pd.DataFrame) -> str:
    """Return the number of endpoints and people behind a result of `compute_common_means`."""
    size = format_sample_size(means["n_min"].min(), means["n_max"].max())
    return f"{format_quantity(means['endpoints'].max(), 'endpoint')}, n = {size}"
