"""Comparison of a run's values with a baseline's, under the gate's tolerances."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from riskbench.core.arrays import Floats
from riskbench.gate.baseline import LABEL_COLUMNS
from riskbench.gate.rules import RULES
from riskbench.gate.run import HIDDEN
from riskbench.gate.settings import GateSettings, get_setting
from riskbench.metrics.censoring import CensoringMethod

MISSING, CHANGED, BECAME_UNDEFINED = "missing", "changed risk set", "became undefined"
NEW = "new"
MEAN_LABEL = "mean of {} endpoints"
FAILURE_COLUMNS = ["finding", *LABEL_COLUMNS, "baseline", "run", "by", "allowed", "note"]
# Absorbs rounding error, so that a change equal to the tolerance passes.
COMPARISON_EPSILON = 1e-9


@dataclass(frozen=True, eq=False)
class Verdict:
    """The result of the regression gate. It is true if it `passed`.

    Attributes:
        settings: The tolerances that were applied.
        headline: The run's headline metric.
        fault: Why the run itself cannot be checked, or "".
        failures: One row per failure, with `FAILURE_COLUMNS`: a loss increased `by` more than is
            `allowed`, or a row is missing, undefined or on a changed risk set.
        compared: The `baseline` and `run` values of every compared row.
        new: The labels of the values that the baseline lacks.
        unchecked: The number of values that are hidden or based on too few events.
        censoring_change: The baseline's and the run's `metrics.censoring`, if they differ.
    """

    settings: GateSettings
    headline: str = ""
    fault: str = ""
    failures: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=FAILURE_COLUMNS))
    compared: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=FAILURE_COLUMNS[1:8])
    )
    new: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=LABEL_COLUMNS))
    unchecked: int = 0
    censoring_change: tuple[CensoringMethod, CensoringMethod] | None = None

    @property
    def passed(self) -> bool:
        """Whether the run finished and has no failures."""
        return not self.fault and self.failures.empty

    def __bool__(self) -> bool:
        """Return `passed`, so that `assert check(...)` can fail."""
        return self.passed


def compare_results(
    baseline: pd.DataFrame, run: pd.DataFrame, settings: GateSettings, headline: str, strict: bool
) -> Verdict:
    """Apply the gate's rules to the rows of `run` and `baseline`.

    Args:
        baseline: The baseline's result rows.
        run: The run's gated rows.
        settings: The tolerances.
        headline: The metric whose failures are listed first.
        strict: Also fail on new rows.
    """
    rows = _join_rows(baseline, run)
    in_baseline, in_run = rows["risk_set_was"].notna(), rows["risk_set"].notna()
    same_people = in_baseline & in_run & (rows["risk_set_was"] == rows["risk_set"])
    for count in ("n", "events"):
        same_people &= ~((rows[count] - rows[f"{count}_was"]).abs() > 0)
    had_value, has_value = rows["baseline"].notna(), rows["run"].notna()
    has_few_events = rows["events"] < _get_row_settings(rows, settings, "min_events")
    compared = rows[same_people & had_value & has_value & ~has_few_events]
    changed = rows[in_baseline & in_run & ~same_people]
    new = rows[~in_baseline | (same_people & ~had_value & has_value)]
    undefined = rows[same_people & had_value & ~has_value & ~has_few_events]
    failures = [
        rows[~in_run].assign(
            finding=MISSING, note=_describe_renames(rows[~in_run], rows[~in_baseline])
        ),
        changed.assign(finding=CHANGED, note=_describe_count_changes(changed)),
        undefined.assign(finding=BECAME_UNDEFINED, note=undefined["run_note"]),
        _find_violations(_compute_loss_changes(compared, settings), settings, headline),
        *([new.assign(finding=NEW, note="")] if strict else []),
    ]
    failure_tables = [table.reindex(columns=FAILURE_COLUMNS) for table in failures if len(table)]
    return Verdict(
        settings,
        headline,
        failures=pd.concat(
            failure_tables or [pd.DataFrame(columns=FAILURE_COLUMNS)], ignore_index=True
        ),
        compared=compared[[*LABEL_COLUMNS, "baseline", "run"]].reset_index(drop=True),
        new=new[LABEL_COLUMNS].reset_index(drop=True),
        unchecked=int(
            (same_people & ((rows["note"] == HIDDEN) | (has_few_events & had_value))).sum()
        ),
    )


def _join_rows(baseline: pd.DataFrame, run: pd.DataFrame) -> pd.DataFrame:
    restored = {key: _restore_names(baseline[key], run[key]) for key in LABEL_COLUMNS}
    return pd.merge(
        baseline.assign(**restored).rename(columns={"value": "baseline"}),
        run.rename(columns={"value": "run"}),
        how="outer",
        on=LABEL_COLUMNS,
        suffixes=("_was", ""),
    )


def _restore_names(names: "pd.Series[str]", in_run: "pd.Series[str]") -> "pd.Series[str]":
    """Restore the run's spelling of `names` that a spreadsheet changed, as 008.5 to 8.5 or 8,5."""
    baseline_names, run_names = set(names.unique()), set(in_run.unique())
    baseline_only, run_only = baseline_names - run_names, run_names - baseline_names
    if not (baseline_only and run_only):
        return names
    spellings = pd.DataFrame(
        [(_normalize_cell(name), name, name in run_only) for name in baseline_only | run_only],
        columns=["cell", "name", "in_run"],
    )
    originals: dict[str, str] = {}
    for _, equivalents in spellings.sort_values("in_run").groupby("cell"):
        if equivalents["in_run"].tolist() == [False, True]:
            originals.update([tuple(equivalents["name"])])
    return names.replace(originals)


def _normalize_cell(name: str) -> str:
    with suppress(ValueError):
        return repr(float(name.replace(",", ".")))
    return name.strip().upper() if name.lower() in ("true", "false") else name.strip()


def _get_row_settings(rows: pd.DataFrame, settings: GateSettings, name: str) -> Floats:
    return np.array([get_setting(settings, model, name) for model in rows["model"].tolist()], float)


def _compute_loss_changes(rows: pd.DataFrame, settings: GateSettings) -> pd.DataFrame:
    """Return a row per value and applicable rule. `by` is the increase in the rule's loss."""
    event_fraction = (rows["events"].clip(lower=1) / rows["n"].clip(lower=1)).to_numpy()
    before, after = rows["baseline"].to_numpy(), rows["run"].to_numpy()
    parts = []
    for rule in RULES:
        applies = rows["metric"].isin(rule.metrics).to_numpy()
        loss_change = rule.loss(after[applies], event_fraction[applies]) - rule.loss(
            before[applies], event_fraction[applies]
        )
        allowed = _get_row_settings(rows[applies], settings, rule.setting)
        parts.append(rows[applies].assign(finding=rule.finding, by=loss_change, allowed=allowed))
    return pd.concat(parts, ignore_index=True)


def _find_violations(losses: pd.DataFrame, settings: GateSettings, headline: str) -> pd.DataFrame:
    """Return the violations: headline metric first, means before single values, worst first."""
    groups = losses.groupby(
        ["finding", *(key for key in LABEL_COLUMNS if key != "endpoint")], sort=False
    )
    means = groups[["baseline", "run", "by", "allowed"]].mean().assign(size=groups.size())
    means = means[means["size"] > 1].reset_index()
    # The noise in a mean of k values falls no faster than 1/√k, which bounds its tolerance below.
    means["allowed"] *= np.maximum(
        _get_row_settings(means, settings, "mean_share"), means["size"] ** -0.5
    )
    means["endpoint"] = means["size"].map(MEAN_LABEL.format)
    parts = [table.sort_values("by", ascending=False) for table in (means, losses) if len(table)]
    changes = pd.concat(parts or [losses], ignore_index=True)
    violations = changes[~(changes["by"] <= changes["allowed"] + COMPARISON_EPSILON)].assign(
        note=""
    )
    return violations.sort_values("metric", key=lambda names: names != headline, kind="stable")


def _describe_count_changes(rows: pd.DataFrame) -> list[str]:
    def format_counts(person_count: float, events: float) -> str:
        return HIDDEN if np.isnan(events) else f"{events:,.0f} events in {person_count:,.0f}"

    pairs = (
        (format_counts(*counts[:2]), format_counts(*counts[2:]))
        for counts in rows[["n_was", "events_was", "n", "events"]].to_numpy(float)
    )
    return [
        f"{before}, now {after}" if before != after else "different people or outcomes"
        for before, after in pairs
    ]


def _describe_renames(missing: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    """Suggest the current name of each missing endpoint, matching by risk set checksum.

    A spreadsheet converts a name such as MARCH1 to a date.
    """
    keys = ["model", "task", "stratum", "metric"]
    names = new.groupby([*keys, "risk_set"])["endpoint"].first().to_dict()
    matches = map(names.get, missing[[*keys, "risk_set_was"]].itertuples(index=False, name=None))
    return [
        f"now {name}? It was renamed, perhaps by a spreadsheet" if name else "" for name in matches
    ]
