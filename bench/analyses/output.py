"""Writing of analysis tables and report sections, under statistical disclosure control."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from riskbench.analyses.choices import Cases
from riskbench.analyses.errors import MissingInputError
from riskbench.analyses.names import find_rare_codes
from riskbench.csv_tables import write_csv
from riskbench.data.cohort import Cohort
from riskbench.disclosure.rules import DisclosureRule
from riskbench.report.job_reports import PRIVATE_REPORT
from riskbench.report.page import Page, sanitize_file_name

OUTPUT_DIRECTORIES = ("report", PRIVATE_REPORT, "tables", "people")
SUPPRESSED_NOTICE = "Suppressed, because every value is based on a small count."


@dataclass(frozen=True, eq=False)
class AnalysisOutput:
    """Destination of the analyses' results.

    Attributes:
        directory: Receives the unsuppressed `tables/` and the individual-level `people/`.
        page: The exportable report page.
        disclosure: Small-count suppression rules for `page`.
        findings: Summary sentences, for the terminal.
        skip_reasons: The missing input of each analysis that was not run.
    """

    directory: Path
    page: Page
    disclosure: DisclosureRule
    findings: list[str] = field(default_factory=list)
    skip_reasons: dict[str, str] = field(default_factory=dict)

    @property
    def private_page(self) -> Page:
        """A page that saves figures under `people/` and is never rendered."""
        (self.directory / "people").mkdir(exist_ok=True)
        return Page(self.directory / "people", self.page.label)

    def select_for_diseases(self, *diseases: Cases) -> "AnalysisOutput":
        """Return this output, or one that writes to `private_page` if any of `diseases` is rare."""
        if not any(self.disclosure.is_rare(len(cases.rows)) for cases in diseases):
            return self
        self.page.add_note("The analysis of a rare disease is suppressed.")
        return replace(self, page=self.private_page)

    @contextmanager
    def skip_on_missing_input(self, analysis: str) -> Iterator[None]:
        """Catch `MissingInputError` and record `analysis` as skipped."""
        try:
            yield
        except MissingInputError as error:
            self.record_skip(analysis, str(error))

    def record_skip(self, analysis: str, reason: str) -> None:
        """Record on the page and in `skip_reasons` that `analysis` was skipped for `reason`."""
        self.page.add_note(f"Not run. {reason}")
        self.skip_reasons[analysis] = reason

    def add_finding(self, text: str) -> None:
        """Add `text` to the page's summary and to `findings`."""
        self.page.add_finding(text)
        self.findings.append(text)

    def save_csv(self, name: str, table: pd.DataFrame, subdirectory: str = "tables") -> None:
        """Write the unsuppressed `table` as `name`.csv in `subdirectory`."""
        write_csv(table, self.allocate_path(subdirectory, name, "csv"))

    def save_parquet(self, name: str, table: pd.DataFrame, subdirectory: str = "tables") -> None:
        """Write the unsuppressed `table` as `name`.parquet in `subdirectory`."""
        table.to_parquet(self.allocate_path(subdirectory, name, "parquet"), index=False)

    def allocate_path(self, subdirectory: str, name: str, suffix: str) -> Path:
        """Return an unused path in `subdirectory`, numbering names that collide once sanitised."""
        (self.directory / subdirectory).mkdir(exist_ok=True)
        existing_names = {entry.name.lower() for entry in (self.directory / subdirectory).iterdir()}
        stems = (
            sanitize_file_name(name) + f"_{number}" * (number > 1)
            for number in range(1, len(existing_names) + 2)
        )
        stem = next(stem for stem in stems if f"{stem}.{suffix}".lower() not in existing_names)
        return self.directory / subdirectory / f"{stem}.{suffix}"

    def add_figure(
        self,
        name: str,
        plot: Callable[[pd.DataFrame], Figure],
        table: pd.DataFrame,
        title: str,
        caption: str,
        *,
        with_sizes: bool = False,
    ) -> None:
        """Add `plot(table)` to the page. `table` must already have passed disclosure control.

        `with_sizes` declares that the figure prints `n`, so that its title mentions the rounding.
        """
        if table.empty:
            self.page.add_note(f"{title}. {SUPPRESSED_NOTICE}")
            return
        rounding_note = "; n is rounded" * (with_sizes and self.disclosure.hide_up_to > 0)
        title = f"{title} (retrospective{rounding_note})"
        self.page.add_figure(name, plot(table), table, caption, title=title)

    def suppress_rare_diseases(self, table: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
        """Drop the rows of `table` whose `code` has few cases, or few non-cases, in `cohort`."""
        cases = cohort.diagnoses.count_people()
        universal = np.array(cohort.diagnoses.names, object)[
            self.disclosure.is_small(len(cohort) - cases)
        ]
        rare_codes = find_rare_codes(table["code"].unique(), cohort, self.disclosure)
        return table[~table["code"].isin([*rare_codes, *universal])]

    def suppress_sparse_ages(self, table: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
        """Drop the rows of `table` at whose `age` few or none of `cohort` were under
        observation.
        """
        start, end = np.sort(cohort.start_ages), np.sort(cohort.column("end_age"))
        at_risk_counts = np.searchsorted(start, table["age"]) - np.searchsorted(end, table["age"])
        return table[at_risk_counts > self.disclosure.hide_up_to]

    def suppress_small_groups(
        self, table: pd.DataFrame, group_column: str, groups: pd.Categorical | None
    ) -> pd.DataFrame:
        """Drop the rows of `table` for small `groups` (with secondary suppression), and round
        `n`.
        """
        sizes = pd.Series(groups, dtype=object).value_counts()
        is_suppressed = table[group_column].isin(
            sizes.index[self.disclosure.select_suppressed_parts(sizes)]
        )
        return self.drop_suppressed_rows(self.disclosure.redact_table(table, ["n"], is_suppressed))

    def report_suppressed_groups(self, groups: pd.Categorical, kind: str) -> None:
        """State on the page that small groups, called `kind`, are suppressed, if there are any."""
        if self.disclosure.is_small(groups.value_counts()).any():
            self.page.add_note(
                f"Small {kind} are suppressed, as is the next smallest where it would allow their "
                "size to be derived."
            )

    def drop_suppressed_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Drop the rows of `table` whose `n` was suppressed, and its `note` column."""
        return table[table["n"].notna()].drop(columns="note", errors="ignore")

    def round_columns(self, table: pd.DataFrame, *columns: str) -> pd.DataFrame:
        """Round `columns` to two significant digits, so that exact counts cannot be derived."""
        return table.assign(
            **{name: self.disclosure.round_significant(table[name], 2) for name in columns}
        )


def format_headers(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with display headers."""
    headers = {
        "se": "SE",
        "r": "r",
        "holds": "Assigned diseases",
        "leading": "Leading diseases",
        "inflation": "Genomic inflation λ",
        "strongest_for": "Top signature at locus",
        "masks": "Significant masks",
        "jointly": "Study-wide significant",
    }
    return table.rename(columns=lambda name: headers.get(name, name.replace("_", " ").capitalize()))
