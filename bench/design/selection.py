"""Study-level exclusions: withdrawn ids, and a filter on baseline columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from riskbench.cohorts.auxiliary_files import read_withdrawn
from riskbench.core.arrays import Bools
from riskbench.core.columns import format_label
from riskbench.core.errors import UserError
from riskbench.core.validation import validate_number
from riskbench.data.cohort import Cohort

SOME_IDS_UNMATCHED = "Some withdrawn ids are not in the cohort."
ALL_IDS_UNMATCHED = "None of the withdrawn ids is in the cohort. Check that the file is for it."


@dataclass(frozen=True)
class Eligibility:
    """The eligibility criteria of a study.

    Attributes:
        filter: Maps people columns to a value, a list of values, or an inclusive range `{min: a,
            max: b}`. A person with a missing value is excluded.
        withdrawn: A file of ids to exclude.
    """

    filter: Mapping[str, object] | None = None
    withdrawn: str | Path | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.filter, Mapping | None):
            raise UserError(
                "filter must map columns to values or ranges, such as "
                f"{{sex:female,recruitment_age:{{min:40,max:70}}}}; not {self.filter!r}."
            )

    def __call__(self, cohort: Cohort) -> Cohort:
        """Return the eligible people of `cohort`, with the exclusions counted in its `source`.

        Raises:
            UserError: If a rule is invalid, or every person is excluded.
        """
        source, exclusions = cohort.source, {}
        if self.withdrawn is not None:
            ids, hashes = read_withdrawn(self.withdrawn)
            exclusions["people who withdrew"] = is_withdrawn = (
                cohort.people["id"].isin(ids).to_numpy()
            )
            source = replace(source, hashes={**source.hashes, **hashes})
            if is_withdrawn.sum() < len(ids):
                note = SOME_IDS_UNMATCHED if is_withdrawn.any() else ALL_IDS_UNMATCHED
                source = replace(source, notes=(*source.notes, note))
        for column, rule in (self.filter or {}).items():
            exclusions[f"people outside the filter on {column}"] = ~_evaluate_rule(
                cohort, column, rule
            )
        if not exclusions:
            return cohort
        is_included = np.ones(len(cohort), dtype=bool)
        excluded_counts = dict(source.excluded_counts)
        for reason, is_excluded in exclusions.items():
            excluded_counts[reason] = int(np.count_nonzero(is_included & is_excluded))
            is_included &= ~is_excluded
            if not is_included.any():
                raise UserError(
                    f"eligibility excludes all {len(cohort):,} people; the last "
                    f"{excluded_counts[reason]:,} are {reason}. Change that criterion."
                )
        source = replace(source, excluded_counts=excluded_counts)
        return replace(cohort, source=source).take(np.flatnonzero(is_included))


def _evaluate_rule(cohort: Cohort, name: str, rule: object) -> Bools:
    setting = "eligibility.filter"
    if isinstance(rule, Mapping):
        column = cohort.get_design_column(name, setting)
        if not rule or set(rule) - {"min", "max"} or not pd.api.types.is_numeric_dtype(column):
            raise UserError(
                f"{setting}.{name}={dict(rule)}: a range has `min`, `max` or both, and the "
                f"column {name} must be numeric."
            )
        for bound, value in rule.items():
            validate_number(f"{setting}.{name}.{bound}", value, minimum=-np.inf)
        return column.between(rule.get("min", -np.inf), rule.get("max", np.inf)).to_numpy()
    labels = cohort.get_labels(name, setting).map(str.lower, na_action="ignore")
    allowed_labels = [
        format_label(value).lower()
        for value in (rule if isinstance(rule, list | tuple) else [rule])
    ]
    if absent_labels := sorted(set(allowed_labels) - set(labels)):
        common_labels = ", ".join(labels.value_counts().index[:20]) or "none"
        raise UserError(
            f"{setting}: no person has {name}={absent_labels[0]!r}. "
            f"Its values include: {common_labels}."
        )
    return labels.isin(allowed_labels).to_numpy()
