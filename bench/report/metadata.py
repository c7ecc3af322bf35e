"""The metadata that a report needs in addition to a run's result tables."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, Self

from riskbench.cohorts.coding.standard_endpoints import get_endpoint_labels
from riskbench.core.columns import format_label
from riskbench.core.notes import collect_public_texts
from riskbench.core.version import VERSION
from riskbench.design.description import ModelKind, StudyDesign
from riskbench.disclosure.data_names import count_named_people, find_ids
from riskbench.disclosure.rules import DisclosureRule
from riskbench.disclosure.settings import ReportSettings
from riskbench.disclosure.settings_allowlist import (
    FILTER,
    LevelCheck,
    compute_fingerprint,
    format_settings,
    list_private_values,
    list_settings,
)
from riskbench.report.characteristics import summarize_characteristics
from riskbench.report.specification import Specification, list_method_texts
from riskbench.scoring.strata import list_unbinned_columns

if TYPE_CHECKING:
    from riskbench.data.cohort import Cohort
    from riskbench.evaluation.evaluator import Evaluation, Study

#: For each protocol in `metrics.detailed`.
MAX_PLOTTED_TASKS = 4
EXPORT_RULES = 2
#: The columns of the result tables that hold free text.
TEXT_COLUMNS = ["note", "reason", "step"]


@dataclass(frozen=True)
class RunMetadata:
    """A run's cohort, design and settings, as JSON-serializable values.

    The field names are keys of `run.json` and `report.json`. Counts are exact, so an instance must
    pass through `RedactedResults` before export.
    """

    cohort: str
    simulated: bool
    people: int
    #: The effective sample size, or None without sampling weights.
    effective_size: float | None
    #: The number of input rows that were excluded, by reason.
    left_out: dict[str, int]
    #: The name of the primary discrimination metric.
    headline: str
    #: "compete" if death is a competing event; otherwise it is censoring.
    death: str
    #: The tasks that are reported with curves and all metrics.
    drawn: list[str]
    not_prospective: list[str]
    model_notes: dict[str, list[str]]
    #: Each task's `protocol`, and its `cutoff`, `start` and `stop` in years after recruitment.
    tasks: dict[str, dict[str, Any]]
    characteristics: list[dict[str, Any]]
    #: The config, with the values of public settings only.
    settings: dict[str, str]
    #: A short fingerprint of the input files, or "" if there are none.
    data: str
    version: str
    #: The cohort reader's notes.
    input_notes: list[str] = field(default_factory=list)
    #: The public text of each `Note`, by its full text.
    public_texts: dict[str, str] = field(default_factory=dict)
    #: The ids and the values of private settings that notes may contain.
    private_terms: list[str] = field(default_factory=list)
    #: The number of people with each code or level that an endpoint or a note may name.
    name_counts: dict[str, int] = field(default_factory=dict)
    #: The version of the export rules that the fields follow. `migration` upgrades version 1.
    export_rules: int = 1
    #: By name, the display labels of the endpoints that have one.
    endpoint_labels: dict[str, str] = field(default_factory=dict)
    #: The fields of a `StudyDesign`. Read them through `get_design`.
    design: dict[str, Any] = field(default_factory=dict)
    #: `metrics.censoring`. A record without this field used the Kaplan-Meier estimator.
    censoring: str = "km"
    #: Whether built-in splits kept duplicated records and families in one fold.
    groups_relatives: bool = False
    #: The fields of a `Specification`. Read them through `get_specification`.
    specification: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_run(
        cls,
        cohort: "Cohort",
        study: "Study",
        results: "Evaluation",
        failed: list[str],
        config: Mapping[str, Any],
    ) -> Self:
        """Return the metadata of a finished run.

        Args:
            cohort: The study population.
            study: The study that was evaluated.
            results: The results of the evaluation.
            failed: The names of the models that failed.
            config: The resolved configuration.
        """
        source = cohort.source
        detailed = [
            protocol for protocol in study.protocols if protocol.name in study.metrics.detailed
        ]
        plotted_tasks = [
            task
            for protocol in detailed or study.protocols[:1]
            for task in protocol.tasks[:MAX_PLOTTED_TASKS]
        ]
        outcome_task = max(
            plotted_tasks, key=lambda task: (task.is_prospective, task.window.length)
        )
        notes = {**results.notes, **{name: ["Failed, and has no results."] for name in failed}}
        reader_notes = [*source.notes, *source.dropped_counts, *source.excluded_counts]
        texts = {*reader_notes, *(note for model_notes in notes.values() for note in model_notes)}
        texts.update(list_method_texts(results.descriptions))
        for table in results.tables.values():
            for column in table.columns.intersection(TEXT_COLUMNS):
                texts.update(table[column].dropna().unique())
        ids = [] if source.simulated else find_ids(cohort, texts)
        names = {*texts, *(endpoint.name for endpoint in cohort.endpoints)}
        settings = list_settings(config, import_targets=True)
        return cls(
            cohort=source.name,
            simulated=source.simulated,
            people=len(cohort),
            effective_size=results.effective_size,
            left_out=dict(source.dropped_counts),
            headline=study.metrics.headline,
            death=study.death,
            drawn=[task.name for task in plotted_tasks],
            not_prospective=[task.name for task in study.tasks if not task.is_prospective],
            model_notes=notes,
            tasks=describe_tasks(study),
            characteristics=summarize_characteristics(
                cohort, list_unbinned_columns(cohort, study.strata), outcome_task
            ),
            settings=format_settings(settings, make_level_check(cohort, config)),
            data=compute_fingerprint(sorted(source.hashes.values()), 8) if source.hashes else "",
            version=VERSION,
            input_notes=list(source.notes),
            public_texts=results.public_texts | collect_public_texts([reader_notes, notes]),
            private_terms=[*ids, *list_private_values(settings)],
            name_counts=count_named_people(cohort, names),
            export_rules=EXPORT_RULES,
            endpoint_labels=get_endpoint_labels(cohort.endpoints),
            design=asdict(results.design),
            censoring=study.metrics.censoring,
            groups_relatives=True,
            specification=Specification.from_run(cohort, results.descriptions).to_record(),
        )

    @property
    def oracle_models(self) -> list[str]:
        """The names of the models that are given a simulated cohort's true risks."""
        return self.get_design().get_models(ModelKind.ORACLE)

    def get_design(self) -> StudyDesign:
        """Return the run's design, from its settings if the record has none."""
        if self.design:
            return StudyDesign.from_record(self.design)
        return StudyDesign.from_settings(self.settings, simulated=self.simulated)

    def get_specification(self) -> Specification:
        """Return the models' descriptions and the endpoints' codes. A record may have none."""
        return Specification.from_record(self.specification)

    def get_task_label(self, task: str) -> str:
        """Return the name of `task`, marked if the task is not prospective."""
        return f"{task} (not prospective)" if task in self.not_prospective else task


def describe_tasks(study: "Study") -> dict[str, dict[str, Any]]:
    """Return the value of `RunMetadata.tasks` for `study`."""
    return {
        task.name: {
            "protocol": protocol.name,
            "cutoff": float(task.queries[0].cutoff),
            "start": float(task.window.start),
            "stop": float(task.window.stop),
        }
        for protocol in study.protocols
        for task in protocol.tasks
    }


def make_level_check(cohort: "Cohort", config: Mapping[str, Any]) -> LevelCheck:
    """Return a function that tells whether enough people have a level for a report to name it."""
    limit = (config.get("report") or {}).get("hide_up_to", ReportSettings().hide_up_to)
    # Even without suppression, a level that only one person has would identify them.
    rule = DisclosureRule(0 if cohort.source.simulated else max(limit, 1))

    @cache
    def count_levels(column: str) -> dict[Any, int]:
        return cohort.get_labels(column, FILTER).str.lower().value_counts().to_dict()

    return lambda column, level: (
        not rule.is_rare(count_levels(column).get(format_label(level).lower(), 0))
    )
