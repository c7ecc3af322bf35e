"""Aggregation of several runs' metrics by varied setting, with their spread over seeds."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import pandas as pd

from riskbench.core.errors import UserError
from riskbench.report import best_setting
from riskbench.report.labels import Labels
from riskbench.report.mean_intervals import IntervalStore
from riskbench.report.runs import (
    COLUMNS,
    SAMPLE_COLUMNS,
    SOURCE,
    ComparedRun,
    is_model_setting,
    label_runs,
    tabulate_variants,
)
from riskbench.report.view import list_ranking_tasks
from riskbench.scoring.common_sample import (
    WHOLE_RISK_SET,
    compute_complete_median,
    join_metric,
    select_comparison_sets,
)
from riskbench.scoring.metric_registry import RANKING_METRICS

SERIES = ["task", "model", "variant"]


@dataclass(frozen=True, eq=False)
class Comparison:
    """The results of several runs, aligned for ranking.

    Attributes:
        runs: The runs. A `number` column holds an index into this sequence.
        metric: The name of the discrimination metric by which they are compared.
    """

    runs: Sequence[ComparedRun]
    metric: str

    @property
    def metric_name(self) -> str:
        return self.labels.get("metric", self.metric)

    @cached_property
    def labels(self) -> Labels:
        """The display names of models, tasks, endpoints and metrics."""
        return label_runs(self.runs)

    @cached_property
    def intervals(self) -> IntervalStore:
        """The confidence intervals of `summary`."""
        saved = {k: v for run in self.runs for k, v in run.saved_intervals.items()}
        return IntervalStore(saved, is_redacted=any(run.hide_up_to for run in self.runs))

    @cached_property
    def settings(self) -> pd.DataFrame:
        """The varied settings, with a row per run."""
        return tabulate_variants(self.runs)

    @cached_property
    def varied_keys(self) -> list[str]:
        return list(self.settings.columns)

    @cached_property
    def variant_labels(self) -> list[str]:
        """Each run's variant label, such as "k=2"."""
        return [self._format_variant(number, self.varied_keys) for number in range(len(self.runs))]

    @cached_property
    def tasks(self) -> list[str]:
        """The tasks that rank models in any run."""
        tasks = [list_ranking_tasks(run.metadata, run.metrics) for run in self.runs]
        scored_tasks = set(self.values["task"])
        return [
            task
            for task in dict.fromkeys(t for run_tasks in tasks for t in run_tasks)
            if task in scored_tasks
        ]

    @cached_property
    def samples(self) -> pd.DataFrame:
        """The metric and `oe_ratio`, for each run's `number`, task, model, endpoint and sample."""
        metrics = stack_metrics(self.runs)
        return join_metric(
            metrics[metrics["metric"] == self.metric], metrics, "oe_ratio", ["number"]
        )

    @cached_property
    def values(self) -> pd.DataFrame:
        """The rows of `samples` on each model's own sample."""
        return self.samples[~self.samples["is_common"]].reset_index(drop=True)

    @cached_property
    def oracle_models(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run.metadata.oracle_models))

    @cached_property
    def populations(self) -> dict[tuple[int, str], dict[str, Hashable]]:
        """`ComparedRun.describe_population`, by the run's number and the task."""
        tasks = self.values[["number", "task", "protocol"]].drop_duplicates().to_numpy()
        return {(n, task): self.runs[n].describe_population(task, p) for n, task, p in tasks}

    @cached_property
    def _stable_values(self) -> pd.DataFrame:
        """The `values` of the endpoints that a model has in every run."""
        values, keys = self.values, ["task", "model"]
        is_common = _is_in_every_run(values, keys)
        # If the cohorts share no endpoint, select the endpoints within each cohort.
        has_common = is_common.groupby([values[key] for key in keys]).transform("any")
        cohorts = values.assign(
            people=[self.runs[number].cohort_key for number in values["number"]]
        )
        is_selected = is_common.where(has_common, _is_in_every_run(cohorts, [*keys, "people"]))
        return values[is_selected.astype(bool)]

    @cached_property
    def _variants(self) -> pd.DataFrame:
        """The `variant` of each task, model and run, and the `keys` of the settings in it.

        Only settings that apply to the model count, so a model that no setting affects has one
        variant.
        """
        grouped = self._stable_values.groupby(["task", "model", "number"], sort=False)
        means = grouped.agg(mean=("value", "mean")).reset_index()
        means["seed"] = [self.runs[number].seed for number in means["number"]]
        keys_by_model = {
            m: [k for k in self.varied_keys if is_model_setting(k, m)]
            for m in means["model"].unique()
        }
        pairs = list(zip(means["model"], means["number"], strict=True))
        means["variant"] = [
            self._format_variant(number, keys_by_model[model]) for model, number in pairs
        ]
        # A model is split by all varied settings if its results depend on another model's
        # settings, or if its runs are on different cohorts and so are not replicates.
        is_affected = means.groupby([*SERIES, "seed"])["mean"].transform("std") > 1e-9
        means["people"] = [self.runs[number].cohort_key for number in means["number"]]
        is_affected |= means.groupby(SERIES)["people"].transform("nunique") > 1
        affected_models = set(means.loc[is_affected, "model"])
        means["keys"] = pd.Series(
            [self.varied_keys if m in affected_models else keys_by_model[m] for m, _ in pairs],
            dtype=object,
        )
        means["variant"] = list(map(self._format_variant, means["number"], means["keys"]))
        return means.drop(columns=["mean", "people"])

    @cached_property
    def _selected(self) -> pd.DataFrame:
        """The rows of the comparison sets, whose members are the variants of the models."""
        variants = self._variants
        pairs = zip(variants["number"], variants["task"], strict=True)
        populations = pd.Series(
            [frozenset(self.populations[p].items()) for p in pairs], dtype=object
        )
        variants = variants.assign(
            series=variants.groupby(["model", "variant"], sort=False).ngroup(),
            population=populations.factorize()[0],
        )
        variants["replicate"] = _assign_replicates(variants)
        keys = ["task", "model", "number"]
        rows = self.samples.merge(self._stable_values[[*keys, "endpoint"]]).merge(variants, on=keys)
        identify = cache(lambda number, sample: self.runs[number].get_sample_key(sample))
        samples = pd.Series(list(map(identify, rows["number"], rows["sample"])), dtype=object)
        # A comparison that was saved without `n` does not identify each model's sample.
        rows["sample"] = samples.where(rows["n"].notna(), rows["series"].astype(str))
        return select_comparison_sets(
            rows,
            series="series",
            units=["population", "replicate", "endpoint"],
            unranked=set(variants.loc[variants["model"].isin(self.oracle_models), "series"]),
        )

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each task, comparison set, model and variant, with its settings, the spread
        over seeds and `best_setting.COLUMNS`. The rows of a set have the same endpoints, people and
        number of seeds.
        """
        members = [*SERIES, "comparison_set"]
        by_seed = self._selected.groupby([*members, "population", "replicate"], sort=False).agg(
            number=("number", "first"),
            keys=("keys", "first"),
            endpoints=("value", "size"),
            mean=("value", "mean"),
            oe_ratio=("oe_ratio", compute_complete_median),
            n_min=("n", "min"),
            n_max=("n", "max"),
        )
        table = (
            by_seed.reset_index()
            .groupby(members, sort=False)
            .agg(
                number=("number", "first"),
                keys=("keys", "first"),
                seeds=("mean", "size"),
                endpoints=("endpoints", "min"),
                mean=("mean", "mean"),
                sd=("mean", "std"),
                lowest=("mean", "min"),
                highest=("mean", "max"),
                median_oe_ratio=("oe_ratio", lambda ratios: ratios.mean(skipna=False)),
                n_min=("n_min", "min"),
                n_max=("n_max", "max"),
            )
        )
        uncertainty = best_setting.compare_with_best(
            self._selected,
            [run.influence for run in self.runs],
            self.metric,
            self.oracle_models,
            self.intervals,
        )
        table = table.join(uncertainty.set_index(members)).reset_index()
        for column_index, key in enumerate(self.varied_keys, start=2):
            rows = zip(table["number"], table["keys"], strict=True)
            table.insert(
                column_index,
                key,
                [self.settings[key][n] * (key in variant_keys) for n, variant_keys in rows],
            )
        tasks = list(dict.fromkeys([*self.tasks, *table["task"]]))
        models = list(self.values["model"].unique())
        order: dict[str, Callable[[Any], int]] = {
            "task": tasks.index,
            "comparison_set": int,
            "model": models.index,
        }
        table = table.sort_values(
            list(order), key=lambda c: c.map(order[str(c.name)]), kind="stable"
        )
        return table.drop(columns=["number", "keys"]).reset_index(drop=True)

    def list_population_differences(self, task: str) -> list[str]:
        """Return what makes the variants of `task` score different people, outcomes or weights."""
        by_variant = defaultdict[str, list[dict[str, Hashable]]](list)
        for (number, name), population in self.populations.items():
            if name == task:
                by_variant[self.variant_labels[number]].append(population)
        groups = by_variant.values()
        keys = dict.fromkeys(key for group in groups for population in group for key in population)
        return [
            key
            for key in keys
            if len({frozenset(population.get(key) for population in group) for group in groups}) > 1
        ]

    def get_task_label(self, task: str) -> str:
        """Return the name of `task`, marked if any run has it as not prospective."""
        return max((run.metadata.get_task_label(task) for run in self.runs), key=len)

    def _format_variant(self, number: int, keys: Sequence[str]) -> str:
        suffixes = [key.rpartition(".")[2] for key in self.varied_keys]
        short_keys = {
            k: s if suffixes.count(s) == 1 else k
            for k, s in zip(self.varied_keys, suffixes, strict=True)
        }
        values = {key: self.settings[key][number] for key in keys}
        labels = (v if k == SOURCE else f"{short_keys[k]}={v}" for k, v in values.items() if v)
        return ", ".join(labels)


def choose_shared_metric(runs: Sequence[ComparedRun]) -> str:
    """Return a discrimination metric that all `runs` have, preferring a headline metric.

    Raises:
        UserError: The runs have no such metric in common.
    """
    metrics_by_run = [set(run.metrics["metric"]) for run in runs if len(run.metrics)]
    for metric in (*(run.metadata.headline for run in runs), *RANKING_METRICS):
        if all(metric in run_metrics for run_metrics in metrics_by_run):
            return metric
    raise UserError("These runs share no ranking metric. Give them the same metrics.headline.")


def stack_metrics(runs: Sequence[ComparedRun]) -> pd.DataFrame:
    """Return the runs' metrics with each run's `number`. `n` is missing where it was not saved."""
    parts = [run.metrics.assign(number=number) for number, run in enumerate(runs)]
    empty = pd.DataFrame(columns=[*COLUMNS, "number"]).astype({"value": float})
    table = pd.concat([part for part in parts if len(part)] or [empty], ignore_index=True)
    table = table.reindex(columns=[*COLUMNS, "number", *SAMPLE_COLUMNS])
    return table.assign(
        n=table["n"].astype("Int64"),
        sample=table["sample"].astype(object).where(table["sample"].notna(), WHOLE_RISK_SET),
        is_common=table["is_common"].isin([True]),
    )


def _assign_replicates(variants: pd.DataFrame) -> "pd.Series[int]":
    """Return the replicate of each row, by which the seeds of different series are paired.

    Equal seeds are paired if one series has all those of its task and population. Otherwise the
    people are the same whatever the seed, and each series' seeds are paired in order.
    """
    seeds = pd.Series(variants["seed"].factorize()[0], variants.index)
    population = [variants["task"], variants["population"]]
    by_series = seeds.groupby([*population, variants["series"]])
    max_seed_count = by_series.transform("nunique").groupby(population).transform("max")
    is_crossed = max_seed_count == seeds.groupby(population).transform("nunique")
    return seeds.where(is_crossed, by_series.rank(method="dense")).astype(int)


def _is_in_every_run(values: pd.DataFrame, keys: list[str]) -> "pd.Series[bool]":
    run_counts = values.groupby(keys)["number"].transform("nunique")
    return values.groupby([*keys, "endpoint"])["number"].transform("size") == run_counts
