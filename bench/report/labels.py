"""The display names of one report: the defaults, overridden by `report.labels`."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import pandas as pd

from riskbench.core.errors import UserError
from riskbench.report import default_labels
from riskbench.report.redacted_results import RedactedResults
from riskbench.scoring.metric_registry import METRIC_LABELS
from riskbench.scoring.scorer import NOT_PROSPECTIVE, OVERALL_STRATUM

#: What a name refers to. A `stratum` is named `variable=level`, and labelled by its level.
LabelKind = Literal["model", "task", "endpoint", "metric", "variable", "stratum"]
KINDS_BY_COLUMN: dict[str, LabelKind] = {
    "model": "model",
    "reference": "model",
    "task": "task",
    "endpoint": "endpoint",
    "metric": "metric",
    "variable": "variable",
    "stratum": "stratum",
}


@dataclass(frozen=True)
class Labels:
    """Display names, which are distinct within each kind, and within each variable's levels.

    Attributes:
        by_kind: The label of each name, by kind.
        overrides: The entries of `report.labels` that apply to any of those names.
        conflicts: A message for each of `overrides` that is another name's label too.
    """

    by_kind: Mapping[LabelKind, Mapping[str, str]]
    overrides: Mapping[str, str]
    conflicts: list[str]

    @classmethod
    def from_names(
        cls,
        names: Mapping[LabelKind, Iterable[str]],
        overrides: Mapping[str, str],
        tasks: Mapping[str, Mapping[str, Any]],
        not_prospective: Collection[str],
        qualified_endpoints: Mapping[str, str],
    ) -> Self:
        """Label `names`, by kind. Names that would share a label have the name appended to it.

        Args:
            names: The names to label.
            overrides: The setting `report.labels`.
            tasks: `RunMetadata.tasks`.
            not_prospective: The tasks whose label must say so.
            qualified_endpoints: `RunMetadata.endpoint_labels`.
        """
        get_default: dict[LabelKind, Callable[[str], str]] = {
            "model": lambda name: default_labels.MODEL_LABELS.get(name, name),
            "task": lambda name: default_labels.label_task(name, tasks),
            "endpoint": lambda name: default_labels.label_endpoint(name, qualified_endpoints),
            "metric": lambda name: METRIC_LABELS.get(name, name),
            "variable": default_labels.label_variable,
            "stratum": lambda name: default_labels.label_level(name.partition("=")[2]),
        }
        by_kind: dict[LabelKind, dict[str, str]] = {}
        applied, conflicts = dict[str, str](), list[str]()
        for kind, kind_names in names.items():
            labels = by_kind.setdefault(kind, {})
            keys, identities = dict[str, str](), dict[str, tuple[str, str]]()
            for name in kind_names:
                variable, _, level = name.partition("=") if kind == "stratum" else ("", "", name)
                keys[name] = name if name in overrides else level
                labels[name] = overrides.get(keys[name]) or get_default[kind](name)
                identities[name] = variable, " ".join(labels[name].split()).casefold()
            applied |= {key: overrides[key] for key in keys.values() if key in overrides}
            counts = Counter(identities.values())
            for name, identity in identities.items():
                if counts[identity] > 1 and keys[name] in overrides:
                    sharing = (other for other in identities if identities[other] == identity)
                    conflicts.append(
                        f"{' and '.join(sharing)} would share the label {labels[name]!r}"
                    )
                if counts[identity] > 1 and labels[name] != name:
                    labels[name] += f" ({name})"
                if kind == "task" and name in not_prospective:
                    labels[name] += f" ({NOT_PROSPECTIVE})"
        by_kind.setdefault("stratum", {})[OVERALL_STRATUM] = "Overall"
        return cls(by_kind, applied, conflicts)

    @classmethod
    def from_results(cls, results: RedactedResults) -> Self:
        """Label every name in `results`, with the overrides of its settings."""
        metadata, metrics = results.metadata, results.tables["metrics"]
        strata = [name for name in metrics["stratum"].unique() if name != OVERALL_STRATUM]
        variables = results.tables["characteristics"][["variable", "level"]].drop_duplicates()
        levels = [f"{variable}={level}" for variable, level in variables.to_numpy() if level]
        inputs = results.tables.get("input_ages", pd.DataFrame(columns=["input"]))["input"]
        names: dict[LabelKind, Iterable[str]] = {
            "model": [*results.models, *metadata.model_notes],
            "task": [*metadata.tasks, *metrics["task"].unique()],
            "endpoint": results.endpoints,
            "metric": [*METRIC_LABELS, *metrics["metric"].unique()],
            "variable": [
                *variables["variable"],
                *(name.partition("=")[0] for name in strata),
                *(name.partition(" (")[0] for name in inputs),
            ],
            "stratum": [*strata, *levels],
        }
        return cls.from_names(
            names,
            results.settings.labels or {},
            metadata.tasks,
            metadata.not_prospective,
            metadata.endpoint_labels,
        )

    def get(self, kind: LabelKind, name: str) -> str:
        """Return the label of `name`, or `name` itself if it has none."""
        return self.by_kind.get(kind, {}).get(name, name)

    def get_all(self, kind: LabelKind, names: Iterable[str]) -> list[str]:
        """Return the label of each of `names`."""
        labels = self.by_kind.get(kind, {})
        return [labels.get(name, name) for name in names]

    def label_variables(self, text: str) -> str:
        """Return `text` with a label in place of each word that is the name of a variable."""

        def label_word(match: re.Match[str]) -> str:
            name = match[0]
            # A name such as `sex` or `diabetes` reads as well as its default label.
            is_word = name.isalpha() and default_labels.label_variable(name) == name.capitalize()
            default = name if is_word else default_labels.label_variable(name)
            is_variable = name in self.by_kind.get("variable", {}) or default != name
            return self.overrides.get(name, default) if is_variable else name

        return re.sub(r"\w+", label_word, text)

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` with labels in place of names, in the columns of `KINDS_BY_COLUMN`."""
        columns = {
            column: self.get_all(kind, table[column].tolist())
            for column, kind in KINDS_BY_COLUMN.items()
            if column in table
        }
        return table.assign(**columns)

    def validate_distinct(self, setting: str) -> None:
        """Raise `UserError`, naming `setting`, if there are `conflicts`."""
        if self.conflicts:
            raise UserError(f"{setting}: {self.conflicts[0]}. Give each its own.")
