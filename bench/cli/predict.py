"""The `riskbench predict` command: applies saved fits or risk scores to new people."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from omegaconf import DictConfig

from riskbench.cli.config import JobSettings, get_output_directory
from riskbench.cli.terminal import (
    build_table,
    create_console,
    show_cohort_source,
    show_notes,
    show_shortfalls,
)
from riskbench.cohorts.coding.standard_endpoints import get_endpoint_labels
from riskbench.core.atomic_writes import create_staging_directory
from riskbench.core.errors import UserError
from riskbench.csv_tables import write_csv_chunks
from riskbench.data.cohort import Cohort
from riskbench.deployment import predict_in_chunks
from riskbench.evaluation.model_calls import count_shortfalls
from riskbench.modeling.model import RiskModel

EXPLANATIONS_DIRECTORY = "explanations"


def execute_command(config: DictConfig) -> None:
    """Write each model's risks to `predictions.csv`, and explain them if `config` asks for it.

    For one person, also print them.

    Raises `UserError` if the file exists, or `config` has a protocol other than `recruitment`.
    """
    job = JobSettings.from_config(config, extra_keys=["explain"])
    path = get_output_directory() / "predictions.csv"
    terminal = create_console()
    if [protocol.name for protocol in job.study.protocols] != ["recruitment"]:
        raise UserError("`riskbench predict` takes only protocols.recruitment.horizons=[...].")
    explanations = None
    if job.resolved["explain"] is not False:
        # It imports Matplotlib, which a plain prediction does not need.
        from riskbench.cli.explanations import Explanations

        explanations = Explanations.from_setting(job.resolved["explain"])
    for output in [path, *([path.with_name(EXPLANATIONS_DIRECTORY)] if explanations else [])]:
        if output.exists():
            raise UserError(f"{output} already exists. Remove it, or choose another hydra.run.dir.")
    horizons, tables = [task.window.stop for task in job.study.tasks], {}
    cohorts = _read_cohorts(job)
    cohort = next(iter(cohorts.values()))
    show_cohort_source(terminal, cohort)
    for name, model in job.models.items():
        label, notes = f"models.{name}", list[str]()
        context = replace(job.study.build_context(), note=notes.append)
        if explanations:
            explanations.add_model(name, model, cohorts[name], horizons, job.study.build_context())
        tables[name] = predict_in_chunks(model, cohorts[name], horizons, context, label)
        show_notes(terminal, [f"{name}: {note}" for note in notes])
        counts = count_shortfalls(label, model, cohorts[name].history())
        show_shortfalls(terminal, [(name, *count) for count in counts.items()])
    parts: Iterable[pd.DataFrame] = (
        part.assign(model=pd.Categorical([name]).repeat(len(part)))
        for name, model_parts in tables.items()
        for part in model_parts
    )
    parts = list(parts) if len(cohort) == 1 else parts
    with create_staging_directory(path.parent) as staging:
        write_csv_chunks(parts, staging / path.name)
        if explanations:
            explanations.write_directory(staging / EXPLANATIONS_DIRECTORY)
            (staging / EXPLANATIONS_DIRECTORY).replace(path.with_name(EXPLANATIONS_DIRECTORY))
        (staging / path.name).replace(path)
    if len(cohort) == 1:
        rows = [
            [model, endpoint, f"{horizon:g}", "" if np.isnan(risk) else f"{risk:.2%}", note]
            for part in parts
            for _, endpoint, horizon, risk, note, model in part.to_numpy()
        ]
        labels = {
            name: get_endpoint_labels(model_cohort.endpoints)
            for name, model_cohort in cohorts.items()
        }
        rows = [[model, labels[model].get(name, name), *cells] for model, name, *cells in rows]
        terminal.print(
            build_table(["Model", "Endpoint", "Years", "Risk", "Note"], rows, label_count=2)
        )
    terminal.print(f"\nPredictions: {path}", soft_wrap=True)
    if explanations:
        page = path.with_name(EXPLANATIONS_DIRECTORY) / "index.html"
        terminal.print(f"Explanations: {page}", soft_wrap=True)


def _read_cohorts(job: JobSettings) -> dict[str, Cohort]:
    """Return the cohort for each model, read with a saved fit's own endpoints and code mapping.

    The other models get the union of the saved fits' endpoints, if there are any.
    """
    for name, model in job.models.items():
        if not isinstance(model, RiskModel):
            raise UserError(f"models.{name} is not a riskbench.RiskModel, but {model!r}.")
    fits = [model.frozen for model in job.models.values() if model.frozen is not None]
    if not fits:
        return dict.fromkeys(job.models, job.read_cohort(to_predict=True))
    endpoints = {endpoint.name: endpoint for fit in fits for endpoint in fit.endpoints}
    pooled_fit = replace(fits[0], endpoints=tuple(endpoints.values()))
    cohorts_by_coding: dict[object, Cohort] = {}
    cohorts = {}
    for name, model in job.models.items():
        fit = model.frozen or pooled_fit
        coding = fit.endpoints, fit.phecodes, fit.icd_chapters, fit.parent_phecodes
        if coding not in cohorts_by_coding:
            cohorts_by_coding[coding] = job.read_cohort(to_predict=fit)
        cohorts[name] = cohorts_by_coding[coding]
    return cohorts
