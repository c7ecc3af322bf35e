"""The runs of a comparison, the settings that distinguish them, and their joint redaction."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from riskbench.design.description import ModelKind, Validation
from riskbench.disclosure.settings_allowlist import PRIVATE
from riskbench.report import directories, mean_intervals
from riskbench.report.censoring_notes import list_censoring_notes
from riskbench.report.labels import LabelKind, Labels
from riskbench.report.metadata import RunMetadata
from riskbench.report.redacted_results import RedactedResults
from riskbench.scoring.common_sample import SEPARATOR, UNNAMED_SAMPLE, label_samples, mark_partial
from riskbench.scoring.influence import InfluenceSums
from riskbench.scoring.metric_registry import METRIC_LABELS, RANKING_METRICS
from riskbench.scoring.scorer import OVERALL_STRATUM

COLUMNS = ["model", "protocol", "task", "endpoint", "metric", "value", "lower", "upper"]
#: The sample of each row, from `label_samples`. `n` is rounded.
SAMPLE_COLUMNS = ["n", "sample", "is_common"]
CONFIG_GROUPS = ("models", "protocols")
# These and `metrics` change what is reported but not its values, so they label runs only if
# nothing else distinguishes them.
SECONDARY_KEYS = (*CONFIG_GROUPS, "strata")
POPULATION_PREFIXES = ("cohort.", "eligibility.")
SEED_KEYS, SOURCE, RUN = ("seed", "cohort.seed"), "source", "run"


@dataclass(frozen=True, eq=False)
class ComparedRun:
    """The part of a run's redacted results that a comparison uses.

    It has no risks, event counts or O/E intervals. Two runs may differ by a few people, and those
    values would disclose that number.

    Attributes:
        name: The run's name in the comparison.
        metadata: The run's redacted metadata.
        hide_up_to: The largest suppressed count.
        metrics: The discrimination and O/E rows, with `COLUMNS` and `SAMPLE_COLUMNS`.
        source: The user's label for the run's directory, if any.
        is_weighted: Whether the run has unequal sampling weights.
        labels: The setting `report.labels`.
        influence: The run's influence sums. They are never saved in a report.
        saved_intervals: The intervals of means that the run's report saved.
    """

    name: str
    metadata: RunMetadata
    hide_up_to: int
    metrics: pd.DataFrame
    source: str = ""
    is_weighted: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    influence: InfluenceSums = field(default_factory=InfluenceSums)
    saved_intervals: Mapping[str, mean_intervals.Interval] = field(default_factory=dict)

    @classmethod
    def from_results(cls, name: str, results: RedactedResults) -> Self:
        """Return the run called `name`, from its redacted `results`."""
        metrics = results.tables["metrics"]
        is_requested = metrics["metric"].isin([*RANKING_METRICS, "oe_ratio"]) & (
            metrics["stratum"] == OVERALL_STRATUM
        )
        metrics = mark_partial(metrics[is_requested], results.tables["flow"])
        rows = label_samples(metrics, results.tables["head_to_head"]).dropna(subset="value")
        exported = rows[[*COLUMNS, *SAMPLE_COLUMNS]].copy()
        exported.loc[exported["metric"] == "oe_ratio", ["lower", "upper"]] = float("nan")
        failed = {
            model: notes
            for model, notes in results.metadata.model_notes.items()
            if model not in results.models
        }
        metadata = replace(
            results.metadata,
            left_out={},
            effective_size=None,
            model_notes=failed,
            input_notes=[*results.metadata.input_notes, *_list_validity_notes(results, metrics)],
        )
        return cls(
            name,
            metadata,
            results.settings.hide_up_to,
            exported,
            is_weighted=bool(results.metadata.effective_size),
            labels=results.settings.labels or {},
            influence=results.influence,
            saved_intervals=mean_intervals.parse_intervals(
                results.tables.get(mean_intervals.TABLE)
            ),
        )

    @classmethod
    def from_report(cls, name: str, report: Path) -> Self:
        """Return the run called `name`, from the `report` directory inside its run directory."""
        results = directories.load_results(report, table_names=("metrics", "head_to_head", "flow"))
        return cls.from_results(name, replace(results, influence=InfluenceSums.load(report.parent)))

    @cached_property
    def settings(self) -> dict[str, str]:
        """The run's settings as text, with the cohort, the model and protocol names, and
        `source`.
        """
        settings = {**self.metadata.settings, "cohort": self.metadata.cohort}
        for group in CONFIG_GROUPS:
            names = [key.split(".")[1] for key in settings if re.fullmatch(rf"{group}\.[^.]+", key)]
            settings[group] = f"[{','.join(names)}]"
        return {SOURCE: self.source, **settings} if self.source else settings

    @property
    def cohort_key(self) -> str:
        """A key that is equal for runs on the same cohort."""
        return self.metadata.data or self.metadata.cohort

    def get_case_key(self, task: str) -> Hashable:
        """Return a key that is equal for runs that have the same cases in `task`."""
        population_settings = [
            pair for pair in self.settings.items() if pair[0].startswith(POPULATION_PREFIXES)
        ]
        # Different private filters have the same redacted text.
        private_filter_key = PRIVATE in self.settings.get("eligibility.filter", "") and self.name
        window = tuple(self.metadata.tasks.get(task, {}).values())
        return (
            self.cohort_key,
            self.metadata.people,
            frozenset(population_settings),
            private_filter_key,
            window,
        )

    def describe_population(self, task: str, protocol: str) -> dict[str, Hashable]:
        """Return all that decides who is scored in `task`, and their outcomes and weights.

        Runs with equal results have the same risk sets. A key names a setting, or what it is.
        """
        metadata, design = self.metadata, self.metadata.get_design()
        prefixes = list(POPULATION_PREFIXES)
        # A comparison that was saved without `is_weighted` has only the setting.
        if self.settings.get("weights.use", "both" if self.is_weighted else "fit") != "fit":
            prefixes.append("weights")
        if (
            design.validation not in (Validation.CROSS_VALIDATION, Validation.HOLDOUT)
            and "split" in self.settings
        ):
            prefixes += ["split", "seed"]
        settings = {k: v for k, v in self.settings.items() if k.startswith(tuple(prefixes))}
        settings.pop("weights.use", None)
        if PRIVATE in settings.get("eligibility.filter", ""):
            # Different private filters have the same redacted text.
            settings["eligibility.filter"] = self.name
        landmarks = [times for times in metadata.tasks.values() if times["protocol"] == protocol]
        windows = [metadata.tasks[task]] if task in metadata.tasks else landmarks
        return {
            "the data": (self.cohort_key, metadata.people),
            "the outcome window": tuple((times["start"], times["stop"]) for times in windows),
            "split": design.validation,
            "death": metadata.death,
            "metrics.censoring": metadata.censoring,
            **settings,
        }

    def get_sample_key(self, sample: str) -> str:
        """Return a key for a row's `sample` that is equal in runs only if the people are.

        It holds the settings of the models that restrict the sample and, if they are fitted, those
        of the split.
        """
        if sample == UNNAMED_SAMPLE:
            return f"{sample} {self.name}"
        kinds, settings = self.metadata.get_design().model_kinds, []
        for model in filter(None, sample.split(SEPARATOR)):
            sections = [f"models.{model}"]
            if kinds.get(model, ModelKind.FITTED) is ModelKind.FITTED:
                sections += ["split", "seed"]
            prefixes = tuple(f"{section}." for section in sections)
            settings += [p for p in self.settings.items() if f"{p[0]}.".startswith(prefixes)]
        return f"{sample} {sorted(settings)}" if sample else sample

    @property
    def seed(self) -> tuple[str | None, ...]:
        """The values of `seed` and `cohort.seed`, each None if it is not set."""
        return tuple(map(self.metadata.settings.get, SEED_KEYS))


def _list_validity_notes(results: RedactedResults, metrics: pd.DataFrame) -> list[str]:
    """Return the notes on the run's saved fits, and the censoring warnings in `metrics`."""
    metadata = results.metadata
    saved_fit_notes = [
        f"{model}: {note}"
        for model in metadata.get_design().get_models(ModelKind.SAVED)
        if model in results.models
        for note in metadata.model_notes.get(model, ())
    ]
    return [*saved_fit_notes, *list_censoring_notes(metrics)]


def label_runs(runs: Sequence[ComparedRun]) -> Labels:
    """Return the display names of `runs`. An earlier run's `report.labels` take precedence."""
    columns: tuple[LabelKind, ...] = "model", "task", "endpoint"
    names = {kind: [n for run in runs for n in run.metrics[kind].unique()] for kind in columns}
    overrides = {name: text for run in runs[::-1] for name, text in run.labels.items()}
    tasks = {name: times for run in runs for name, times in run.metadata.tasks.items()}
    qualifiers = {name: text for run in runs for name, text in run.metadata.endpoint_labels.items()}
    # A default label must be true of every run that has the task or the endpoint.
    for run in runs:
        for name, times in run.metadata.tasks.items():
            tasks[name] = times if times == tasks[name] else {**times, "protocol": ""}
        for name in run.metrics["endpoint"].unique():
            if run.metadata.endpoint_labels.get(name) != qualifiers.get(name):
                qualifiers.pop(name, None)
    not_prospective = {task for run in runs for task in run.metadata.not_prospective}
    return Labels.from_names(
        {**names, "metric": METRIC_LABELS}, overrides, tasks, not_prospective, qualifiers
    )


def list_varied_keys(runs: Sequence[ComparedRun]) -> list[str]:
    """Return the keys of the settings, other than seeds, that differ between `runs`."""
    settings = [run.settings for run in runs]
    keys = dict.fromkeys(key for run_settings in settings for key in run_settings)
    return [key for key in keys if key not in SEED_KEYS and _is_varied(key, settings)]


def tabulate_variants(runs: Sequence[ComparedRun]) -> pd.DataFrame:
    """Return a table with a row per run of `runs` and a column per setting that varied.

    Runs with equal rows differ only by seed. Where no public setting distinguishes variants, the
    column `run` names the first run of each.
    """
    settings = [run.settings for run in runs]
    # The user's labels replace the settings that differ only between the sources.
    sources = [
        [run for run in runs if run.source == source] for source in {run.source for run in runs}
    ]
    candidate_keys = {SOURCE}.union(*map(list_varied_keys, sources))
    varied = [key for key in list_varied_keys(runs) if key in candidate_keys]
    primary_keys = [
        key for key in varied if key not in SECONDARY_KEYS and not key.startswith("metrics.")
    ]
    if len(
        {(*map(run.settings.get, primary_keys), run.seed, run.metadata.data) for run in runs}
    ) == len(runs):
        varied = primary_keys
    table = pd.DataFrame(
        [[run_settings.get(key, "") for key in varied] for run_settings in settings], columns=varied
    )
    private_keys = [key for key in varied if table[key].str.contains(PRIVATE, regex=False).any()]
    public_table = table.drop(columns=private_keys)
    public_rows = [tuple(row) for row in public_table.to_numpy()]
    identities: list[Hashable] = [
        (*row, run.metadata.data, run.metadata.version)
        for row, run in zip(table.to_numpy(), runs, strict=True)
    ]
    # Runs with equal settings and seeds are distinct variants, not replicates.
    seeded_identities = [
        (identity, run.seed) for identity, run in zip(identities, runs, strict=True)
    ]
    identities = [
        (identity, seeded_identities[:index].count(seeded_identities[index]))
        for index, identity in enumerate(identities)
    ]
    if len(set(identities)) > len(set(public_rows)):
        variant_counts = Counter(row for row, _ in set(zip(public_rows, identities, strict=True)))
        first_names = (runs[identities.index(identity)].name for identity in identities)
        public_table[RUN] = [
            name * (variant_counts[row] > 1)
            for name, row in zip(first_names, public_rows, strict=True)
        ]
    return public_table


def redact_runs(runs: Sequence[ComparedRun]) -> list[ComparedRun]:
    """Return `runs` without the O/E ratios and exact sizes that differencing could exploit.

    For a real cohort, only runs on the same people as its first run keep their O/E. Excluding a few
    cases barely changes a score's expected events, so its O/E falls by the fraction excluded. For
    the
    same reason, only the first common sample of each endpoint keeps its O/E.
    """
    first_populations, redacted_runs = dict[tuple[str, str], Hashable](), []
    first_samples = dict[tuple[str, str], str]()
    for run in runs:
        table, is_ratio = run.metrics, run.metrics["metric"] == "oe_ratio"
        populations = {task: run.get_case_key(task) for task in table["task"].unique()}
        other_tasks = [
            task
            for task, population in populations.items()
            if first_populations.setdefault((run.metadata.cohort, task), population) != population
            and run.hide_up_to
        ]
        is_suppressed = is_ratio & table["task"].isin(other_tasks)
        if run.hide_up_to and "is_common" in table:
            common = table[is_ratio & table["is_common"]]
            keys = {sample: run.get_sample_key(sample) for sample in common["sample"].unique()}
            is_other_sample = [
                first_samples.setdefault((run.metadata.cohort, endpoint), keys[sample])
                != keys[sample]
                for endpoint, sample in common[["endpoint", "sample"]].to_numpy()
            ]
            is_suppressed |= table.index.isin(common.index[np.array(is_other_sample, bool)])
        if run.hide_up_to and "n" in table:
            table = table.assign(n=_round_sample_sizes(table, other_tasks))
        redacted_runs.append(replace(run, metrics=table[~is_suppressed]))
    return redacted_runs


def _round_sample_sizes(table: pd.DataFrame, tasks: Sequence[str]) -> "pd.Series[int]":
    """Return the column `n`, to two significant figures in `tasks` if it is 1,000 or more.

    Otherwise the share of endpoints whose rounded `n` differs between two runs would estimate the
    few people by whom they differ.
    """
    is_coarsened = table["task"].isin(tasks) & (table["n"].fillna(0) >= 1000)
    coarse = table["n"].astype(float).map(lambda size: float(f"{size:.2g}"))
    return table["n"].astype(float).mask(is_coarsened, coarse).astype("Int64")


def is_model_setting(key: str, model: str) -> bool:
    """Return whether the setting `key` applies to `model`, alone or with all models."""
    return not key.startswith("models.") or key.split(".")[1] == model


def _is_varied(key: str, settings: Sequence[Mapping[str, str]]) -> bool:
    """Return whether `key` differs between runs with the same class of model, protocol or
    section.
    """
    parts = key.split(".")
    is_entry = parts[0] in CONFIG_GROUPS and len(parts) > 1
    owner = ".".join(parts[: 1 + is_entry])
    if owner == key:
        return (
            len(
                {
                    run_settings.get(key)
                    for run_settings in settings
                    if key in run_settings or not is_entry
                }
            )
            > 1
        )
    return len(
        {(run_settings.get(owner), run_settings.get(key)) for run_settings in settings}
    ) > len({run_settings.get(owner) for run_settings in settings})
