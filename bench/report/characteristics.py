"""Baseline characteristics and missingness of a cohort, with disclosure control."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from riskbench.cohorts.tables.baseline import BINARY_COLUMNS, UNIT_PAIRS_BY_COLUMN
from riskbench.core.columns import format_label
from riskbench.data.coded_inputs import GAIL_FACTORS, GAIL_NULLIPAROUS, GAIL_UNKNOWN
from riskbench.data.measurement_features import select_measurement_names, summarize_measurements
from riskbench.data.task import Task
from riskbench.disclosure.rules import DisclosureRule
from riskbench.report.default_labels import LATEST_SUFFIX
from riskbench.report.outcome_groups import OUTCOMES, OutcomeGroups, compute_quartiles

if TYPE_CHECKING:
    from riskbench.data.cohort import Cohort

QUARTILE_COLUMNS = ["q1", "median", "q3"]
#: The last four describe a group by outcome, and are blank for the whole study population.
COLUMNS = [
    *("variable", "level", "people", "mean", "sd", "missing", *QUARTILE_COLUMNS),
    *("task", "endpoint", "outcome", "n"),
]
COLUMN_GROUP_PREFIXES = ("prs_", "pc_", "family_history_")
# In these, a negative number is a code, such as -1 for "do not know".
NONNEGATIVE_COLUMNS = (
    *GAIL_FACTORS,
    *UNIT_PAIRS_BY_COLUMN,
    "bmi",
    "sbp_mmhg",
    "egfr",
    "sdi_decile",
)
MAX_LEVELS, MAX_MEASUREMENTS = 12, 30
OTHER = "(other)"
NO_QUARTILES = (np.nan,) * len(QUARTILE_COLUMNS)


def summarize_characteristics(
    cohort: "Cohort", strata: Sequence[str], task: Task | None = None
) -> list[dict[str, Any]]:
    """Return exact summary statistics for each baseline variable of `cohort`.

    Args:
        cohort: The study population.
        strata: The columns to treat as categorical, whatever their type.
        task: The task by whose outcomes the statistics are also split, if any.

    Returns:
        A record per variable, with its name (`variable`) and `missing` count. A categorical
            variable has counts by level (`levels`). A continuous one has `mean`, `sd`,
            `quartiles`, and the counts of non-missing (`known`) and non-modal (`varied`) values.
            With a `task`, `by_outcome` has a list for each endpoint and each of `OUTCOMES`: the
            missing count, and then the counts of the levels, or the known count and the quartiles.
    """
    groups = OutcomeGroups.from_cohort(cohort, task)
    people, recruitment_ages = cohort.people, cohort.column("recruitment_age")
    prior_diagnosis_counts = np.bincount(
        cohort.diagnoses.truncate_at(recruitment_ages).person, minlength=len(cohort)
    )
    continuous = {
        "Age at recruitment": recruitment_ages,
        "Years of records before it": recruitment_ages - cohort.column("start_age"),
        "Diagnoses before it": prior_diagnosis_counts,
        "Years of follow-up": cohort.column("end_age") - recruitment_ages,
    }
    if not (cohort.column("start_age") > 0).any():
        del continuous["Years of records before it"]
    summaries = [
        _summarize_continuous(name, pd.Series(values), groups)
        for name, values in continuous.items()
    ]
    summaries += [
        _summarize_categorical("Died", people["died"], groups),
        _summarize_categorical("sex", people["sex"], groups),
    ]
    stratum_columns = [str(cohort.get_design_column(name, "strata").name) for name in strata]
    for name in dict.fromkeys([*stratum_columns, *cohort.baseline_columns]):
        if name not in ("id", "sex") and not name.startswith(COLUMN_GROUP_PREFIXES):
            column = _mask_invalid_values(name, people[name])
            if name == "age_first_birth":
                births = (column != GAIL_NULLIPAROUS).astype(float).where(column.notna())
                summaries.append(_summarize_categorical("Live birth", births, groups))
                column = column.mask(column == GAIL_NULLIPAROUS)
            is_numeric = pd.api.types.is_numeric_dtype(column) and name not in stratum_columns
            summarize_column = (
                _summarize_continuous
                if is_numeric and column.nunique() > 2
                else _summarize_categorical
            )
            summaries.append(summarize_column(name, column, groups))
    for name, latest in _iter_latest_measurements(cohort):
        is_binary = latest.dropna().isin([0, 1]).all()
        summarize_column = _summarize_categorical if is_binary else _summarize_continuous
        summary = summarize_column(name + LATEST_SUFFIX, latest, groups)
        # The name of a measurement comes from the data, so a rare one is withheld.
        summaries.append({**summary, "name_count": int(latest.count())})
    for prefix in COLUMN_GROUP_PREFIXES:
        if names := [name for name in cohort.baseline_columns if name.startswith(prefix)]:
            is_missing = people[names].isna().any(axis=1).to_numpy()
            summaries.append(
                {
                    "variable": f"{prefix}*",
                    "missing": int(is_missing.sum()),
                    "by_outcome": groups.count_levels((~is_missing).astype(int), 2),
                }
            )
    return [{**summary, "task": groups.task} for summary in summaries]


def redact_characteristics(
    summaries: Sequence[dict[str, Any]], disclosure: DisclosureRule
) -> pd.DataFrame:
    """Return the `summaries` of `summarize_characteristics` as a table with `COLUMNS`.

    There is a row per level or continuous variable, for the study population and for each group by
    outcome, rounded according to `disclosure`. Rare levels are pooled, since a label may identify a
    person. Groups by outcome have no means, whose differences would give the values of the others.
    """
    summaries = [
        variable
        for variable in summaries
        if not disclosure.is_rare(variable.get("name_count", np.inf))
    ]
    rows = [row for variable in summaries for row in _iter_overall_rows(variable, disclosure)]
    for endpoint, outcome_index, size in _iter_disclosable_groups(summaries, disclosure):
        group = summaries[0]["task"], endpoint, OUTCOMES[outcome_index], size
        for variable in summaries:
            statistics = variable["by_outcome"][endpoint][outcome_index]
            rows += [(*row, *group) for row in _iter_group_rows(variable, statistics, disclosure)]
    table = pd.DataFrame(rows, columns=COLUMNS)
    counts = {name: disclosure.round_counts(table[name]) for name in ("people", "missing", "n")}
    statistics = ("mean", "sd", *QUARTILE_COLUMNS)
    return table.assign(
        **counts, **{name: disclosure.round_significant(table[name]) for name in statistics}
    )


def _iter_disclosable_groups(
    summaries: Sequence[dict[str, Any]], disclosure: DisclosureRule
) -> Iterator[tuple[str, int, int]]:
    """Yield the endpoint, the index into `OUTCOMES` and the size of each group to export."""
    # The first variable is continuous.
    for endpoint, groups in (summaries[0].get("by_outcome", {}) if summaries else {}).items():
        sizes = [missing_count + known_count for missing_count, known_count, *_ in groups]
        if min(sizes[:2]) > disclosure.hide_up_to:
            for index, size in enumerate(sizes):
                if size > disclosure.hide_up_to:
                    yield endpoint, index, size


def _iter_overall_rows(
    variable: dict[str, Any], disclosure: DisclosureRule
) -> Iterator[tuple[object, ...]]:
    name, missing, no_group = variable["variable"], variable["missing"], ("", "", "", np.nan)
    if levels := variable.get("levels"):
        for level, count in _pool_levels(levels, levels.values(), disclosure).items():
            yield name, level, count, np.nan, np.nan, missing, *NO_QUARTILES, *no_group
        return
    # A mean discloses the number of non-modal values, if that number is small.
    has_mean = (
        "mean" in variable
        and not disclosure.is_small([variable["known"], variable["varied"]]).any()
    )
    moments = (variable["mean"], variable["sd"]) if has_mean else (np.nan, np.nan)
    quartiles = _redact_quartiles(
        variable.get("known", 0), variable.get("quartiles", NO_QUARTILES), disclosure
    )
    yield name, "", np.nan, *moments, missing, *quartiles, *no_group


def _iter_group_rows(
    variable: dict[str, Any], statistics: list[Any], disclosure: DisclosureRule
) -> Iterator[tuple[object, ...]]:
    """Yield the rows of one group, from its `statistics` in `by_outcome`."""

    def redact_count(count: int, total: int) -> float:
        # Zeros in the other groups would show to which group a small total belongs.
        return np.nan if 0 < total <= disclosure.hide_up_to else count

    name, missing = variable["variable"], redact_count(statistics[0], variable["missing"])
    if levels := variable.get("levels"):
        totals = _pool_levels(levels, levels.values(), disclosure)
        for level, count in _pool_levels(levels, statistics[1:], disclosure).items():
            people = redact_count(count, totals[level])
            yield name, level, people, np.nan, np.nan, missing, *NO_QUARTILES
    else:
        quartiles = _redact_quartiles(statistics[1], statistics[2:] or NO_QUARTILES, disclosure)
        yield name, "", np.nan, np.nan, np.nan, missing, *quartiles


def _pool_levels(
    levels: Mapping[str, int], counts: Iterable[int], disclosure: DisclosureRule
) -> dict[str, int]:
    """Return `counts` by level, with the `levels` that are rare overall pooled into `OTHER`."""
    pooled = dict(zip(levels, counts, strict=True))
    rare = {level for level, count in levels.items() if count <= disclosure.hide_up_to}
    if rare and (len(levels) > 2 or not rare <= {"yes", "no", "female", "male"}):
        pooled[OTHER] = sum(pooled.pop(level, 0) for level in {*rare, OTHER})
    return pooled


def _redact_quartiles(
    known_count: int, quartiles: Sequence[Any], disclosure: DisclosureRule
) -> Sequence[Any]:
    """Return the `quartiles` of `known_count` values that have no small count on either side."""
    min_count = disclosure.hide_up_to + 1
    if known_count >= 4 * min_count or not disclosure.hide_up_to:
        return quartiles
    return np.nan, quartiles[1] if known_count >= 2 * min_count else np.nan, np.nan


def _iter_latest_measurements(cohort: "Cohort") -> Iterator[tuple[str, "pd.Series[float]"]]:
    """Yield each person's latest value at recruitment, for the most often taken measurements."""
    if not len(cohort.measurements):
        return
    history = cohort.history()
    by_frequency = np.argsort(-history.measurements.count_people(), kind="stable")
    frequent = [history.measurements.names[index] for index in by_frequency[:MAX_MEASUREMENTS]]
    names = select_measurement_names("*", frequent)
    for name, latest in zip(names, summarize_measurements(history, names).latest.T, strict=True):
        # Conflicting records of one day are averaged, and count as yes.
        yield name, pd.Series(np.ceil(latest) if name in BINARY_COLUMNS else latest)


def _mask_invalid_values(name: str, column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Return `column` with codes for unknown, and values in the wrong unit, set to missing."""
    if name in GAIL_FACTORS:
        column = column.mask(column == GAIL_UNKNOWN)
    if name in UNIT_PAIRS_BY_COLUMN:
        column = column.mask(np.isnan(UNIT_PAIRS_BY_COLUMN[name].read_values(column.to_frame())))
    return column.mask(column < 0) if name in NONNEGATIVE_COLUMNS else column


def _summarize_continuous(
    name: str, column: "pd.Series[Any]", groups: OutcomeGroups
) -> dict[str, Any]:
    values = column.to_numpy(float, na_value=np.nan).round(6)
    observed = pd.Series(values).dropna()
    return {
        "variable": name,
        "missing": len(column) - len(observed),
        "known": len(observed),
        "varied": len(observed) - int(observed.value_counts().max()),
        "mean": float(observed.mean()),
        "sd": float(observed.std(ddof=0)),
        "quartiles": compute_quartiles(np.sort(observed)),
        "by_outcome": groups.summarize_values(values),
    }


def _summarize_categorical(
    name: str, column: "pd.Series[Any]", groups: OutcomeGroups
) -> dict[str, Any]:
    codes, values = column.factorize()
    is_binary = set(values) <= {0, 1}
    names = [("yes" if value else "no") if is_binary else format_label(value) for value in values]
    counts = Counter[str]()
    for level, count in zip(names, np.bincount(codes[codes >= 0]).tolist(), strict=True):
        counts[level] += count
    ranked = sorted(counts, key=lambda level: (-counts[level], level))
    frequent, levels = set(ranked[:MAX_LEVELS]), Counter[str]()
    for level in ranked:
        levels[level if level in frequent else OTHER] += counts[level]
    # Index 0 is for missing values, whose code is -1.
    indices = {level: index for index, level in enumerate(levels, 1)}
    index_by_code = np.array([*(indices[n if n in frequent else OTHER] for n in names), 0])
    return {
        "variable": name,
        "missing": int((codes < 0).sum()),
        "levels": dict(levels),
        "by_outcome": groups.count_levels(index_by_code[codes], len(levels) + 1),
    }
