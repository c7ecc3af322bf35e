"""The `riskbench fit` command: fits one model to the whole cohort and saves it."""

from omegaconf import DictConfig

import riskbench.deployment
from riskbench.cli.config import JobSettings, get_output_directory
from riskbench.cli.terminal import (
    create_console,
    create_progress_bars,
    show_cohort_source,
    show_notes,
)
from riskbench.core.errors import UserError
from riskbench.core.monitor import Monitor
from riskbench.csv_tables import write_csv
from riskbench.design.column_notes import describe_unused_columns
from riskbench.evaluation.specification import tabulate_coefficients
from riskbench.modeling.fit_files import require_no_fit
from riskbench.modeling.saveable import require_saveable
from riskbench.modeling.training_record import prepare_record_directory


def execute_command(config: DictConfig) -> None:
    """Fit the model in `config`, and save it to the output directory.

    Raises `UserError` unless `models` has exactly one model and that model is `Saveable`.
    """
    job = JobSettings.from_config(config)
    output_directory = get_output_directory()
    terminal = create_console()
    (name, model), *other_models = job.models.items()
    if other_models:
        raise UserError(
            f"`riskbench fit` takes one model, such as models=[{name}]; not "
            f"models=[{','.join(job.models)}]. A stack takes further parts as "
            "+models@models.stacked.parts.cox=cox."
        )
    model = require_saveable(f"models.{name}", model)
    require_no_fit(output_directory)
    if (coefficients_path := output_directory / "coefficients.csv").exists():
        raise UserError(f"{coefficients_path} exists. Remove it, or choose another hydra.run.dir.")
    prepare_record_directory(output_directory)
    cohort = job.read_cohort()
    show_cohort_source(terminal, cohort)
    show_notes(terminal, describe_unused_columns(cohort, job.study.split, job.study.weights))
    with create_progress_bars() as bars:
        notes = riskbench.deployment.fit(model, cohort, job.study, Monitor(bars))
    model.save(output_directory)
    if len(coefficients := tabulate_coefficients(model.get_coefficients())):
        write_csv(coefficients, coefficients_path)
    show_notes(terminal, [f"{name}: {note}" for note in notes])
    terminal.print(f"\nSaved fit: {output_directory}", soft_wrap=True)
