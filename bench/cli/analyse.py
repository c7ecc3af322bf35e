"""The `riskbench analyse` command: retrospective analyses of a fit's signatures."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from riskbench.analyses import command
from riskbench.analyses.inputs import SecondCohort
from riskbench.analyses.output import OUTPUT_DIRECTORIES
from riskbench.analyses.settings import Analyses
from riskbench.cli.config import JobSettings, build_setting, get_output_directory
from riskbench.cli.terminal import (
    create_console,
    create_progress_bars,
    show_cohort_source,
    show_notes,
)
from riskbench.core.errors import UserError
from riskbench.core.monitor import Monitor
from riskbench.csv_tables import write_csv
from riskbench.data.cohort import Cohort
from riskbench.data.provenance import TrainingProvenance
from riskbench.disclosure.settings_allowlist import list_private_values, list_settings
from riskbench.io.run_directory import stage_run
from riskbench.modeling.signatures import Interpretable
from riskbench.report.job_reports import PRIVATE_REPORT, REPORT, move_report

COMMAND_KEYS = (
    *("analyses", "genetics", "second_fit", "second_cohort", "second_eligibility"),
    *("second_cohort_fit", "second_cohort_model"),
)
# The outputs that a rerun replaces. The genetics directory is kept: a rerun resumes from it.
OUTPUT_NAMES = ("timings.csv", *OUTPUT_DIRECTORIES)
# Disabled here: they affect predictions but not signatures, and take over half of the fit time.
PREDICTION_ONLY_SETTINGS = ("direct_effects", "recalibrate")


def execute_command(config: DictConfig) -> None:
    """Run the analyses in `config`, and write their tables and report to the output directory.

    Raises:
        UserError: If a setting or an input is invalid. A failure of the genetic analyses is raised
            after the other results have been written.
    """
    job = JobSettings.from_config(config, COMMAND_KEYS, lazy=True)
    output_directory = get_output_directory()
    terminal = create_console()
    resolved_config = job.resolved
    settings = build_setting("analyses", resolved_config["analyses"])
    genetics = build_setting("genetics", resolved_config["genetics"])
    models = {
        name: _build_model(f"models.{name}", entry)
        for name, entry in resolved_config["models"].items()
    }
    if (second_fit := _load_saved_fit("second_fit", resolved_config)) is not None:
        models["second_fit"] = second_fit
    second = SecondCohort(
        fit=_load_saved_fit("second_cohort_fit", resolved_config),
        fallback_model=_build_model("second_cohort_model", resolved_config["second_cohort_model"]),
    )
    apply_eligibility = build_setting("second_eligibility", resolved_config["second_eligibility"])
    monitor = Monitor(bars := create_progress_bars())
    with stage_run(output_directory, resolved_config, OUTPUT_NAMES, "analyse") as (
        staging_directory,
        record,
    ):
        with monitor.measure_stage("read"):
            cohort = job.read_cohort()
            show_cohort_source(terminal, cohort)
            second_cohort = _read_second_cohort(resolved_config)
            if second_cohort is None and second.fit is None:
                second_cohort = _simulate_second_cohort(
                    job, cohort, settings, next(iter(models.values())).frozen
                )
        record |= {"input_hashes": cohort.source.hashes, "input_notes": cohort.source.notes}
        if second_cohort is not None:
            second = replace(second, cohort=(second_cohort := apply_eligibility(second_cohort)))
            show_cohort_source(terminal, second_cohort)
            record["second_input_hashes"] = second_cohort.source.hashes
        with bars:
            results = command.analyse(
                cohort,
                models,
                staging_directory,
                settings,
                study=job.study,
                second=second,
                genetics=genetics,
                workspace_directory=output_directory / "genetics",
                hide_up_to=job.report.hide_up_to,
                private_terms=list_private_values(
                    list_settings({"models": resolved_config["models"]}, import_targets=True)
                ),
                monitor=monitor,
                notify=partial(terminal.print, soft_wrap=True),
            )
        # Hydra numbers only the jobs of a sweep.
        is_sweep_job = not OmegaConf.is_missing(HydraConfig.get().job, "num")
        is_real = any(
            not source_cohort.source.simulated
            for source_cohort in (cohort, second_cohort)
            if source_cohort is not None
        )
        report_name = (
            PRIVATE_REPORT if is_sweep_job and is_real and job.report.hide_up_to else REPORT
        )
        move_report(staging_directory, report_name)
        write_csv(monitor.summarize_timings(), staging_directory / "timings.csv")
        record |= {
            "findings": results.findings,
            "not_run": results.skip_reasons,
            "notes": results.notes,
        }
        if results.failure:
            record["failed"] = {"genetics": str(results.failure)}
    terminal.print("\nRetrospective findings:" if results.findings else "")
    for line in (
        *results.findings,
        *(f"Not run: {name}. {reason}" for name, reason in results.skip_reasons.items()),
    ):
        terminal.print(f"  {line}", soft_wrap=True)
    show_notes(terminal, results.notes)
    terminal.print(
        f"\nResults: {output_directory}\nReport:  {output_directory / report_name / 'index.html'}",
        soft_wrap=True,
    )
    if results.failure:
        raise results.failure


def _build_model(key: str, entry: Any) -> Interpretable:
    if isinstance(entry, Mapping):
        entry = {**entry, **{name: False for name in PREDICTION_ONLY_SETTINGS if name in entry}}
    model = build_setting(key, entry)
    if not isinstance(model, Interpretable):
        raise UserError(
            f"{key} has no signatures to analyse. Use models=[aladynoulli], "
            "models=[aladynoulli_paper], or models=[saved] models.saved.path=DIR."
        )
    return model


def _load_saved_fit(key: str, resolved_config: Mapping[str, Any]) -> Interpretable | None:
    if not isinstance(resolved_config[key], Mapping):
        raise UserError(f"Set the saved fit's directory with {key}.path=DIR.")
    return (
        None
        if resolved_config[key].get("path") is None
        else _build_model(key, resolved_config[key])
    )


def _read_second_cohort(resolved_config: Mapping[str, Any]) -> Cohort | None:
    if resolved_config["second_cohort"] is None:
        return None
    if not isinstance(resolved_config["second_cohort"], Mapping):
        raise UserError(
            "Choose a second cohort as you would the first, but with cohort@second_cohort=tables "
            "second_cohort.path=DIR."
        )
    return build_setting("second_cohort", resolved_config["second_cohort"])


def _simulate_second_cohort(
    job: JobSettings, cohort: Cohort, settings: Analyses, provenance: TrainingProvenance | None
) -> Cohort | None:
    """Return a new simulated sample that does not overlap the fit's training set.

    Returns None unless `cohort` is simulated and a requested analysis needs a second cohort.
    """
    parameters = cohort.source.settings
    is_needed = settings.is_selected("two_cohorts") or settings.is_selected("pathways")
    if not (is_needed and cohort.source.simulated and {"n", "seed"} <= set(parameters)):
        return None
    person_count = min(int(parameters["n"]), settings.refit_people or int(parameters["n"]))
    seeds = count(int(parameters["seed"]) + 1)
    candidates = (
        job.reader.func(**{**parameters, "n": person_count, "seed": seed}) for seed in seeds
    )
    return next(
        candidate
        for candidate in candidates
        if not (provenance and provenance.training_people.has_overlap(candidate.people))
    )
