"""The regression gate, which compares a run with a committed baseline. See docs/gate.md."""

from dataclasses import replace
from pathlib import Path

from riskbench.core.errors import UserError, format_names
from riskbench.gate.baseline import Baseline, is_missing_or_empty, read_baseline, write_baseline
from riskbench.gate.compare import Verdict, compare_results
from riskbench.gate.run import GatedRun, UnfinishedRunError, read_run
from riskbench.gate.settings import DEFAULTS, GateSettings, split_key, validate_settings

__all__ = ["Verdict", "check", "update"]


def check(
    run: str | Path,
    baseline: str | Path,
    settings: GateSettings | None = None,
    *,
    strict: bool = False,
) -> Verdict:
    """Compare a run with a baseline.

    Args:
        run: The run directory.
        baseline: The baseline file, which is not modified.
        settings: Tolerances that override the baseline's for this call, such as `{"fall": 0.002}`.
        strict: Also fail on rows that the baseline lacks.

    Returns:
        The verdict. A failed or unfinished run does not pass, and `fault` gives the reason.

    Raises:
        UserError: If the run, baseline or settings are invalid, or no value can be compared.
    """
    overrides = validate_settings(settings or {})
    stored_baseline = read_baseline(_expand_path(baseline))
    if "hide_up_to" in overrides:
        raise UserError(
            f"hide_up_to={overrides['hide_up_to']:g} changes the baseline's contents, so set it "
            "with --update."
        )
    merged_settings = {**stored_baseline.settings, **overrides}
    try:
        run_results = read_run(_expand_path(run))
    except UnfinishedRunError as error:
        return Verdict(merged_settings, fault=str(error))
    _require_models(overrides, run_results)
    verdict = _compare_run(stored_baseline, run_results, merged_settings, strict)
    if verdict.passed and verdict.compared.empty:
        raise _make_no_values_error()
    return verdict


def update(run: str | Path, baseline: str | Path, settings: GateSettings | None = None) -> Verdict:
    """Write a run's results as the baseline.

    Args:
        run: The run directory.
        baseline: The file to create or replace. Its existing settings are preserved.
        settings: Tolerances to store, overriding the existing ones.

    Returns:
        The verdict against the previous baseline, which lists the accepted changes.

    Raises:
        UserError: If the run is unfinished, an input is invalid, or no value can be compared.
    """
    overrides = validate_settings(settings or {})
    path = _expand_path(baseline)
    run_results = read_run(_expand_path(run))
    _require_models(overrides, run_results)
    stored_baseline = None if is_missing_or_empty(path) else read_baseline(path)
    merged_settings = dict(stored_baseline.settings if stored_baseline else DEFAULTS)
    # A higher report.hide_up_to raises the baseline's limit. A lower one, for use inside the
    # workspace, does not lower it.
    if run_results.hide_up_to > DEFAULTS["hide_up_to"]:
        merged_settings["hide_up_to"] = max(merged_settings["hide_up_to"], run_results.hide_up_to)
    merged_settings |= overrides
    rows = run_results.build_rows(
        int(merged_settings["hide_up_to"]), digest_version=max(run_results.digests)
    )
    accepted = Baseline(merged_settings, rows, run_results.censoring)
    if rows.empty or _compare_run(accepted, run_results, merged_settings).compared.empty:
        raise _make_no_values_error()
    verdict = _compare_run(stored_baseline or accepted, run_results, merged_settings)
    write_baseline(path, accepted)
    return verdict


def _compare_run(
    baseline: Baseline, run: GatedRun, settings: GateSettings, strict: bool = False
) -> Verdict:
    rows = run.build_rows(int(baseline.settings["hide_up_to"]), baseline.digest_version)
    verdict = compare_results(baseline.rows, rows, settings, run.headline, strict)
    if baseline.censoring == run.censoring:
        return verdict
    return replace(verdict, censoring_change=(baseline.censoring, run.censoring))


def _expand_path(name: str | Path) -> Path:
    return Path(name).expanduser()


def _require_models(settings: GateSettings, run: GatedRun) -> None:
    models = run.metrics["model"].unique()
    for key in settings:
        if (model := split_key(key)[0]) and model not in models:
            raise UserError(f"{key} names no model of the run. It has: {format_names(models)}.")


def _make_no_values_error() -> UserError:
    return UserError(
        "No value can be gated: each is undefined, hidden, or based on fewer than min_events "
        "events. Use more people, a longer horizon or more common endpoints."
    )
