"""Terminal output of the commands: tables, notes and progress bars."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path

import pandas as pd
from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from riskbench.cache import Cache
from riskbench.core.errors import format_names
from riskbench.csv_tables import read_csv
from riskbench.data.cohort import Cohort
from riskbench.evaluation.evaluator import CacheStats
from riskbench.io.run_directory import INFLUENCE_FILE
from riskbench.report import RunMetadata
from riskbench.report.best_setting import Verdict
from riskbench.report.censoring_notes import list_censoring_notes
from riskbench.report.mean_intervals import IntervalStore, estimate_group_means, format_limits
from riskbench.report.ranking import add_difference_tests
from riskbench.report.reference import choose_reference, describe_verdicts, tabulate_verdicts
from riskbench.scoring.common_sample import format_sample_size
from riskbench.scoring.influence import InfluenceSums
from riskbench.scoring.metric_registry import METRIC_LABELS
from riskbench.scoring.overview import SET_KEYS, select_overview_rows, summarize_overview
from riskbench.scoring.scorer import OVERALL_STRATUM

MAX_REASONS = 3
DIFFERENCE_COLUMNS = ("Difference from best", "Simultaneous 95% CI", "Verdict")
#: The columns of a comparison that are equal within a task and set, and so head its table.
HEADING_FORMATS = {
    "Set": "set {}",
    "Seeds": "seeds: {}",
    "Endpoints": "endpoints: {}",
    "n": "n = {}",
}


def create_console() -> Console:
    """Return a console for stdout. Markup is off, so that names from users' files print
    verbatim.
    """
    terminal = Console(markup=False, emoji=False, highlight=False)
    terminal.width = terminal.width if terminal.is_terminal else 160
    return terminal


def create_progress_bars() -> Progress:
    """Return a progress display that writes to stderr."""
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
    return Progress(
        *columns, TimeElapsedColumn(), console=Console(stderr=True), redirect_stdout=False
    )


def build_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], label_count: int = 1
) -> Table:
    """Return a table of `rows`. Only the first `label_count` columns are left-aligned."""
    text_table = Table(box=box.SIMPLE_HEAD)
    for index, header in enumerate(headers):
        text_table.add_column(
            header, justify="left" if index < label_count else "right", overflow="fold"
        )
    for row in rows:
        text_table.add_row(*row)
    return text_table


def show_cohort_source(terminal: Console, cohort: Cohort) -> None:
    """Print the size of `cohort`, its exclusions by reason, and its reader's notes."""
    source = cohort.source
    terminal.print(
        f"Cohort {source.name}{' (simulated)' if source.simulated else ''}: "
        f"{len(cohort):,} people, {len(cohort.diagnoses):,} first diagnoses of "
        f"{len(cohort.diagnoses.names):,} codes, {len(cohort.endpoints):,} endpoints"
    )
    for reason, count in {**source.dropped_counts, **source.excluded_counts}.items():
        terminal.print(f"  Excluded: {count:,} {reason}")
    show_notes(terminal, source.notes)


def show_notes(terminal: Console, notes: Iterable[str]) -> None:
    """Print each of `notes` on its own line."""
    for note in notes:
        terminal.print(f"  Note: {note}", soft_wrap=True)


def show_shortfalls(terminal: Console, counts: Iterable[tuple[str, str, int]]) -> None:
    """Print the nonzero `counts` of missing inputs, each a (model, reason, person count)."""
    for model, reason, person_count in counts:
        if person_count:
            terminal.print(f"  {model}: {reason} (people: {person_count:,})", soft_wrap=True)


def show_cache(
    terminal: Console, cache: Cache, cache_stats: Mapping[str, CacheStats] | None = None
) -> None:
    """Print the directory and size of `cache`, and each model's reused fits from `cache_stats`."""
    size = decimal(cache.compute_size())
    terminal.print(f"Cache:   {cache.directory} ({size} of person-level data)", soft_wrap=True)
    if cache_stats:
        reuse_counts = (
            f"{name} {stats.reused} of {stats.fits}" for name, stats in cache_stats.items()
        )
        terminal.print(f"  Fits reused: {', '.join(reuse_counts)}", soft_wrap=True)
        uncached_reasons = {
            name: stats.uncacheable_reason
            for name, stats in cache_stats.items()
            if stats.uncacheable_reason
        }
        show_notes(
            terminal,
            [f"{name} is not cached, since {reason}." for name, reason in uncached_reasons.items()],
        )


def show_summary(
    terminal: Console, run_directory: Path, metadata: RunMetadata, reference: str | None = None
) -> None:
    """Print the main tasks in full, and a line for each comparison set of the others.

    The models are then compared with `reference`, the setting `report.reference`.
    """
    mean_header = f"Mean {METRIC_LABELS[metadata.headline]}"
    metrics, head_to_head, flow = (
        read_csv(run_directory / f"{name}.csv") for name in ("metrics", "head_to_head", "flow")
    )
    selected = select_overview_rows(
        metrics, metadata.headline, head_to_head, flow, metadata.oracle_models
    )
    estimate_means = partial(
        estimate_group_means,
        metric=metadata.headline,
        sums=InfluenceSums.load(run_directory),
        store=IntervalStore({}, is_redacted=False),
    )
    means = estimate_means(selected[selected["task"].isin(metadata.drawn)], SET_KEYS)
    summary = summarize_overview(selected).join(means, on=SET_KEYS)
    labels = {
        name: name + " (ceiling)" * (name in metadata.oracle_models)
        for name in metrics["model"].unique()
    }
    has_sets = bool((summary["comparison_set"] > 1).any())
    is_named = (summary["endpoints"] == 1) & has_sets
    first_endpoint = summary["first_endpoint"].replace(metadata.endpoint_labels)
    cells = pd.DataFrame(
        {
            "Task": summary["task"].map(metadata.get_task_label),
            "Set": summary["comparison_set"].astype(str),
            "Model": summary["model"].map(labels),
            "Endpoints": summary["endpoints"].astype(str).mask(is_named, first_endpoint),
            "n": list(map(format_sample_size, summary["n_min"], summary["n_max"])),
            mean_header: summary["mean"].map(_format_estimate),
            "95% CI": format_limits(summary["lower"], summary["upper"], ".3f"),
            "O/E": summary["oe_ratio"].map(_format_estimate),
        }
    )
    keys, is_main = ["Task", "Set"] if has_sets else ["Task"], summary["task"].isin(metadata.drawn)
    main_cells = cells[is_main].drop(columns=[] if has_sets else ["Set"])
    terminal.print(
        build_table(
            list(main_cells.columns), main_cells.to_numpy().tolist(), label_count=len(keys) + 1
        )
    )
    if not is_main.all():
        other_cells, keys = cells[~is_main], [*keys, "Endpoints", "n"]
        models = [label for label in labels.values() if label in set(other_cells["Model"])]
        rows = []
        for key, members in other_cells.groupby(keys, sort=False):
            by_model = dict(members[["Model", mean_header]].to_numpy())
            rows.append([*map(str, key), *(by_model.get(model, "") for model in models)])
        terminal.print(build_table([mean_header, *keys[1:], *models], rows))
    _show_verdicts(terminal, run_directory, metrics, metadata, reference, estimate_means)
    _show_undefined(terminal, metrics, metadata)
    show_notes(terminal, list_censoring_notes(metrics[metrics["stratum"] == OVERALL_STRATUM]))
    if has_sets or len(head_to_head):
        note = (
            "The models of a task" + " and set" * has_sets + " are compared on the same endpoints "
            "and the same n people. metrics.csv evaluates each model on its full sample."
        )
        show_notes(terminal, [note])


def show_comparison(terminal: Console, summary: pd.DataFrame) -> None:
    """Print the table of a comparison of runs, whose cells are text, by task and set."""
    if summary.empty:
        return
    keys = [name for name in HEADING_FORMATS if name in summary]
    for (task, *values), rows in summary.groupby(["Task", *keys], sort=False):
        details = (HEADING_FORMATS[k].format(v) for k, v in zip(keys, values, strict=True) if v)
        terminal.print(f"\n{task} ({', '.join(details)})", soft_wrap=True)
        cells = rows.drop(columns=["Task", *keys])
        cells = cells.loc[:, (cells != "").any()]
        for part in _split_wide_table(cells, terminal.width):
            terminal.print(
                build_table(list(part.columns), part.to_numpy().tolist(), len(part.columns))
            )
    verdicts = set(summary.get("Verdict", ()))
    if Verdict.INDISTINGUISHABLE in verdicts:
        note = "A row is indistinguishable from the best if its paired difference's CI includes 0."
        show_notes(terminal, [note])
    if Verdict.UNKNOWN in verdicts or "" in set(summary.get("95% CI", [""])):
        note = (
            f"Blank CIs need the {INFLUENCE_FILE} of each run's directory, and an endpoint with "
            "enough cases. Exported reports and runs of earlier versions have no such file."
        )
        show_notes(terminal, [note])
    if "Set" in summary:
        note = (
            "Only the rows of one task and set have the same endpoints and people, so sets are "
            "not ranked against each other. The report says how they differ."
        )
        show_notes(terminal, [note])


def _split_wide_table(cells: pd.DataFrame, width: int) -> list[pd.DataFrame]:
    """Return a comparison's `cells`, with the differences apart if they exceed `width` columns."""
    names = list(cells.columns)
    paired = [name for name in DIFFERENCE_COLUMNS if name in names]
    # Headers wrap between words, and columns are 3 characters apart.
    required_width = sum(3 + max(map(len, [*name.split(), *cells[name]])) for name in names)
    if not paired or required_width < width:
        return [cells]
    labels = list(takewhile(lambda name: not name.startswith("Mean "), names))
    return [cells.drop(columns=paired), cells[[*labels, *paired]]]


def _show_verdicts(
    terminal: Console,
    run_directory: Path,
    metrics: pd.DataFrame,
    metadata: RunMetadata,
    requested_reference: str | None,
    estimate_means: Callable[[pd.DataFrame, Sequence[str]], pd.DataFrame],
) -> None:
    """Print each main prospective task's verdicts on the differences from the reference model.

    Each model's mean difference follows, across the endpoints that have one.
    """
    headline, paired = (
        table[(table["metric"] == metadata.headline) & (table["stratum"] == OVERALL_STRATUM)]
        for table in (metrics, read_csv(run_directory / "comparisons.csv"))
    )
    reference = choose_reference(requested_reference, metadata, headline)
    if requested_reference not in (None, reference):
        show_notes(terminal, [f"report.reference={requested_reference} has no results."])
    tasks = [task for task in metadata.drawn if task not in metadata.not_prospective]
    paired = paired[
        (paired["reference"] == reference)
        & paired["task"].isin(tasks)
        & ~paired["model"].isin(metadata.oracle_models)
        & (paired["n"] > 0)
    ]
    if paired.empty:
        return
    verdicts = tabulate_verdicts(add_difference_tests(paired), ["task", "model"])
    terminal.print(f"  {METRIC_LABELS[metadata.headline]} compared with {reference}:")
    for task, rows in verdicts.groupby("task", sort=False):
        clauses = describe_verdicts(rows, "model", str, "for")
        terminal.print(f"    {task}: {'; '.join(clauses)}.", soft_wrap=True)
        estimates = paired[(paired["task"] == task) & paired["value"].notna()]
        means = estimate_means(estimates.assign(is_common=False), ["model"])
        limits = format_limits(means["lower"], means["upper"], "+z.3f")
        for (model, value), interval in zip(means["value"].items(), limits, strict=True):
            endpoint_count = (estimates["model"] == model).sum()
            text = f"      {model}: {value:+z.3f}" + f" (95% CI {interval})" * bool(interval)
            text += f", the mean of {endpoint_count:,} endpoints" * bool(endpoint_count > 1)
            terminal.print(text, soft_wrap=True)


def _show_undefined(terminal: Console, metrics: pd.DataFrame, metadata: RunMetadata) -> None:
    """Print the reasons why a model has no estimate for any endpoint of a main task."""
    is_main = metrics["task"].isin(metadata.drawn) & (metrics["stratum"] == OVERALL_STRATUM)
    rows = metrics[is_main & (metrics["metric"] == metadata.headline)]
    undefined = rows[rows.groupby(["task", "model"])["value"].transform("count") == 0]
    for model, model_rows in undefined.groupby("model", sort=False):
        # A score does not apply to most endpoints, so the rarest reason is the actionable one.
        reasons = model_rows.groupby("note")["endpoint"].unique()
        tasks = format_names(model_rows["task"].unique())
        show_notes(terminal, [f"{model} has no {METRIC_LABELS[metadata.headline]} for {tasks}."])
        for reason, endpoints in reasons.sort_values(
            key=lambda endpoint_lists: endpoint_lists.map(len)
        )[:MAX_REASONS].items():
            terminal.print(f"    {format_names(endpoints, 3)}: {reason}", soft_wrap=True)


def _format_estimate(value: float) -> str:
    return "" if pd.isna(value) else f"{value:.3f}"
