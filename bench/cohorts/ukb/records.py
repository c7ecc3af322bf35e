"""Readers for the record tables hesin, hesin_diag, death and death_cause."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from riskbench.cohorts.ukb import decoding
from riskbench.cohorts.ukb.diagnosis_rows import DiagnosisRows
from riskbench.cohorts.ukb.export import require_id_overlap
from riskbench.cohorts.ukb.headers import ID_KEYS
from riskbench.cohorts.ukb.layout import FileLayout
from riskbench.core.arrays import Floats, Ints
from riskbench.core.errors import UserError
from riskbench.data import icd
from riskbench.io import limits, values
from riskbench.io.concurrency import prefetch_items
from riskbench.io.row_batches import compact_batch, concatenate_batches
from riskbench.io.table import ParseOptions, Table, format_count
from riskbench.io.table_files import read_batches

EPISODE_DATES = ("epistart", "admidate")
DIAGNOSIS_COLUMNS = {"diag_icd10": icd.ICD10, "diag_icd9": icd.ICD9}
_LEVELS = {
    **dict.fromkeys(("1", "primary cause of death", "primary"), "death"),
    **dict.fromkeys(("2", "contributory cause of death", "secondary cause of death"), "other"),
    **dict.fromkeys(("contributory", "secondary"), "other"),
}
_MAX_EPISODES = 1 << 32


class RecordTables:
    """The record tables of an export, identified by their columns and not by file name.

    Attributes:
        used_layouts: The files read so far.
    """

    def __init__(
        self, layouts: Sequence[FileLayout], ids: "pd.Index[str]", parse_options: ParseOptions
    ) -> None:
        self._layouts, self._ids, self._parse_options = layouts, ids, parse_options
        self.used_layouts: list[FileLayout] = []

    def iter_deaths(self) -> Iterator[tuple[Ints, Floats]]:
        """Yield, for each death table, the person indices and ordinal days of its records."""
        for table, person in self._iter_tables(["date_of_death"]):
            day = decoding.read_days(table, ["date_of_death"])["date_of_death"]
            known = person >= 0
            # A record without a date is still a death.
            yield person[known], np.nan_to_num(day[known], nan=decoding.PLACEHOLDER)

    def iter_causes_of_death(self, death_day: Floats) -> Iterator[DiagnosisRows]:
        """Yield underlying and contributory causes, dated by `death_day` (one per person)."""
        for table, person in self._iter_tables(["cause_icd10"], "level"):
            codes = decoding.read_codes(table, "cause_icd10", icd.ICD10)
            level = values.parse_choices(
                table, "level", _LEVELS, "Write 1 for the underlying cause, or 2."
            )
            underlying = np.asarray(level == "death")
            for source, rows in (("death", underlying), ("contributory", ~underlying)):
                people = person[rows]
                yield DiagnosisRows(
                    source,
                    icd.ICD10,
                    codes.categories,
                    people,
                    codes.codes[rows],
                    death_day[people],
                )

    def iter_hospital_diagnoses(self) -> Iterator[DiagnosisRows]:
        """Yield the diagnoses in hesin_diag, dated by their episodes in hesin."""
        episodes = None
        for table, person in self._iter_tables(
            list(DIAGNOSIS_COLUMNS), "ins_index", *EPISODE_DATES
        ):
            if not len(table):
                raise UserError(f"{table.name} has a header but no rows. Export it again.")
            if any(key in table for key in EPISODE_DATES):
                day = _read_episode_days(table)
            else:
                episodes = self._read_episodes(table.name) if episodes is None else episodes
                day = _lookup_episode_days(table, person, episodes)
            codes = {
                vocabulary: decoding.read_codes(table, key, vocabulary)
                for key, vocabulary in DIAGNOSIS_COLUMNS.items()
                if key in table
            }
            uncoded = np.all(
                [vocabulary_codes.isna() for vocabulary_codes in codes.values()], axis=0
            )
            for index, (vocabulary, vocabulary_codes) in enumerate(codes.items()):
                rows = ~vocabulary_codes.isna() | (uncoded & (index == 0))
                labels = vocabulary_codes.categories
                yield DiagnosisRows(
                    "hospital",
                    vocabulary,
                    labels,
                    person[rows],
                    vocabulary_codes.codes[rows],
                    day[rows],
                )

    def _read_episodes(self, diagnosis_table_name: str) -> "pd.Series[float]":
        """Return the ordinal day of each episode, indexed by episode key."""
        parts = [
            pd.Series(_read_episode_days(table), _compute_episode_keys(table, person))[person >= 0]
            for table, person in self._iter_tables(EPISODE_DATES, "ins_index")
        ]
        if not parts:
            raise UserError(
                f"{diagnosis_table_name} has no dates. Add the hesin table to cohort.path, with "
                "the columns eid, ins_index, epistart and admidate."
            )
        episodes = pd.concat(parts)
        if episodes.index.is_unique:
            return episodes
        days = episodes.groupby(level=0).agg(["min", "max"])
        if len(conflicts := days.index[days["min"] < days["max"]]):
            raise UserError(
                f"The hesin table has {format_count(len(conflicts), 'episode')} with two dates, "
                f"such as one of {self._ids[conflicts[0] // _MAX_EPISODES]}. ins_index changes "
                "between releases: keep one release of hesin and hesin_diag."
            )
        return days["min"]

    def _iter_tables(
        self, identifying_columns: Sequence[str], *other_columns: str
    ) -> Iterator[tuple[Table, Ints]]:
        """Yield each table with any of `identifying_columns`, and its rows' person indices."""
        for layout in self._layouts:
            if layout.has_record_column(*identifying_columns):
                self.used_layouts.append(layout)
                table = self._read_table(layout, [*identifying_columns, *other_columns])
                ids = values.parse_ids(table, "eid")
                person = self._ids.get_indexer(ids.categories)
                all_people = np.ones(len(self._ids), bool)
                require_id_overlap(table.name, int((person >= 0).sum()), len(person), all_people)
                yield table, np.append(person, -1).astype(np.int32)[ids.codes]

    def _read_table(self, layout: FileLayout, names: Sequence[str]) -> Table:
        keys = {"eid": layout.id_key} | {
            name: layout.records[name] for name in names if layout.has_record_column(name)
        }

        def rename_columns(batch: Table) -> Table:
            if "diag_icd9" in keys:
                decoding.require_text_columns(batch, [keys["diag_icd9"]])
            batch = replace(batch, columns={name: batch[key] for name, key in keys.items()})
            return compact_batch(batch, repeating=names)

        batches = read_batches(layout.path, ID_KEYS, self._parse_options, list(keys.values()))
        return concatenate_batches(map(rename_columns, prefetch_items(batches)), limits.DIAGNOSES)


def _read_episode_days(table: Table) -> Floats:
    """Return the start day of each episode, falling back on the admission day."""
    candidates = list(
        decoding.read_days(table, [key for key in EPISODE_DATES if key in table]).values()
    )
    return np.where((candidates[0] > 0) | np.isnan(candidates[-1]), candidates[0], candidates[-1])


def _compute_episode_keys(table: Table, person: Ints) -> Ints:
    cells = values.to_categorical(table["ins_index"], rewrite=(r"\.0$", ""))
    table.reject_rows(
        "ins_index",
        ~values.match_categories(cells, r"^\d{1,9}$"),
        "an invalid episode index",
        "Export the table again.",
    )
    episode_index = np.array(cells.categories, np.int64)[cells.codes]
    return np.asarray(person.astype(np.int64) * _MAX_EPISODES + episode_index)


def _lookup_episode_days(table: Table, person: Ints, episodes: "pd.Series[float]") -> Floats:
    position = episodes.index.get_indexer(pd.Index(_compute_episode_keys(table, person)))
    orphans = (position < 0) & (person >= 0)
    # Up to 10% of rows may lack an episode. They are counted as diagnoses with no date.
    if orphans.sum() > len(orphans) / 10:
        table.reject_rows(
            "eid",
            orphans,
            "an episode that the hesin table lacks",
            "Export all the rows of both tables, from one release.",
        )
    return np.append(episodes.to_numpy(), np.nan)[position]
