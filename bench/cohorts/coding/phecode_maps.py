"""Readers of ICD-to-PheCode maps, in the layouts of the PheWAS catalog, PheTK and R PheWAS."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from riskbench.cohorts.coding.codes import (
    is_child_code,
    normalize_phecodes,
    parse_code_column,
    reject_numeric_icd9,
)
from riskbench.cohorts.coding.vocabulary_columns import (
    CANDIDATE_KEYS,
    VOCABULARY_KEYS,
    find_vocabulary_keys,
    parse_vocabulary_columns,
)
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError, format_names
from riskbench.core.notes import Note, Private
from riskbench.data import icd
from riskbench.io.table import ParseOptions, Table, format_count
from riskbench.io.table_files import hash_file, read_header, read_table, require_file
from riskbench.io.table_search import list_tables, select_primary_tables

_CODE_COLUMNS = (
    *("icd10cm", "icd10", "icd9cm", "icd9", "icd_10_cm", "icd_10", "icd_9_cm", "icd_9"),
    *("icd", "code"),
)
# `phecode_unrolled` is not among them: a disease does not also count as its parents.
_COLUMNS = ("phecode", *_CODE_COLUMNS, *VOCABULARY_KEYS, *CANDIDATE_KEYS)
# A rolled-up map lists the ancestors of every PheCode. The catalog's WHO map of PheCode 1.2 is not
# one, though it assigns both a PheCode and its parent to 32 of its 9,060 codes.
_MIN_ROLLED_UP_SHARE = 0.05
_OTHER_EDITION = {icd.ICD9: icd.ICD9CM, icd.ICD10: icd.ICD10CM}
_OTHER_EDITION |= {modified: plain for plain, modified in _OTHER_EDITION.items()}


@dataclass(frozen=True, eq=False)
class PhecodeMap:
    """PheCodes by (vocabulary, undotted code), the files' hashes by name, and notes on them."""

    entries: dict[tuple[str, str], tuple[str, ...]]
    hashes: dict[str, str]
    notes: tuple[str, ...] = ()

    @cached_property
    def vocabularies(self) -> set[str]:
        return {vocabulary for vocabulary, _ in self.entries}

    @cached_property
    def phecodes(self) -> set[str]:
        return {phecode for phecodes in self.entries.values() for phecode in phecodes}

    def __call__(self, code: str, vocabulary: str) -> tuple[str, ...]:
        """Return the PheCodes of `code`, or none.

        The lookup tries `vocabulary`, then the other edition (WHO or CM), then the parent code.
        """
        # PheCode maps of ICD-9 follow the CM edition, whatever their column is called.
        code = icd.harmonize_code(code, vocabulary)
        for length in range(len(code), len(icd.get_category(code, vocabulary)) - 1, -1):
            # A national fifth character of a WHO code differs in meaning from ICD-10-CM's.
            is_national_code = (
                length > 4 and vocabulary == icd.ICD10 and vocabulary in self.vocabularies
            )
            for edition in (
                (vocabulary,) if is_national_code else (vocabulary, _OTHER_EDITION[vocabulary])
            ):
                if phecodes := self.entries.get((edition, code[:length])):
                    return phecodes
        return ()


def read_maps(paths: Sequence[str | Path], encoding: str, keep_parents: bool = False) -> PhecodeMap:
    """Merge the maps in `paths`, which are files or directories. The first to map a code wins.

    A rolled-up map loses its parent PheCodes, unless `keep_parents` is set.

    Raises:
        UserError: A file is not a map, or the maps mix PheCode 1.2 with PheCodeX.
    """
    entries: dict[tuple[str, str], tuple[str, ...]] = {}
    hashes = {}
    notes: list[str] = []
    for path in (path for name in paths for path in _iter_map_files(name, encoding)):
        file_entries, file_notes = _read_map_entries(path, encoding, keep_parents)
        entries = file_entries | entries
        notes += file_notes
        hashes[f"phecode_maps/{path.name}"] = hash_file(path)
    phecode_map = PhecodeMap(entries, hashes, tuple(notes))
    if len({phecode[0].isdigit() for phecode in phecode_map.phecodes}) > 1:
        raise UserError(
            "cohort.phecode_maps mixes PheCode 1.2 with PheCodeX. List only one version."
        )
    return phecode_map


def _iter_map_files(name: str | Path, encoding: str) -> Iterator[Path]:
    directory = Path(str(name)).expanduser()
    if not directory.is_dir():
        yield require_file("cohort.phecode_maps", name)
        return
    tables = select_primary_tables(list_tables(directory.iterdir()))
    if not (maps := [path for path in tables if _is_map(path, encoding)]):
        raise UserError(f"cohort.phecode_maps: {name} holds no table of ICD codes and PheCodes.")
    yield from maps


def _is_map(path: Path, encoding: str) -> bool:
    keys = set(map(normalize_column_name, read_header(path, _COLUMNS, encoding)))
    return "phecode" in keys and not keys.isdisjoint(_CODE_COLUMNS)


def _read_map_entries(
    path: Path, encoding: str, keep_parents: bool
) -> tuple[dict[tuple[str, str], tuple[str, ...]], list[str]]:
    """Return the PheCodes by (vocabulary, code), and notes on the unused rows."""
    if not _is_map(path, encoding):
        raise UserError(
            f"{path.name} is not a map from ICD codes to PheCodes. It needs the columns phecode "
            "and ICD10, ICD10CM or ICD9; or phecode, code and vocabulary_id."
        )
    table = read_table(path, _COLUMNS, ParseOptions(encoding=encoding), _COLUMNS)
    code_keys = [key for key in _CODE_COLUMNS if key in table]
    rows = pd.concat(
        _read_map_rows(table, key)
        for key in list(filter(icd.parse_vocabulary, code_keys)) or code_keys[:1]
    )
    is_supported = rows["vocabulary"].isin(list(icd.REVISION_BY_VOCABULARY))
    listed_phecodes: dict[tuple[str, str], set[str]] = {}
    for vocabulary, code, phecode in rows[is_supported].drop_duplicates().to_numpy(object):
        if clean_code := icd.normalize_code(code, vocabulary):
            listed_phecodes.setdefault((vocabulary, clean_code), set()).add(phecode)
    if not listed_phecodes:
        raise UserError(f"{path.name} maps no ICD code to a PheCode. Download it again.")
    entries = {key: tuple(sorted(phecodes)) for key, phecodes in listed_phecodes.items()}
    if not keep_parents:
        entries = _drop_rolled_up_parents(entries)
    file_name = Private(path.name, "A PheCode map")
    notes: list[str] = []
    if parent_count := sum(map(len, listed_phecodes.values())) - sum(map(len, entries.values())):
        template = (
            "{file} lists a parent PheCode beside its child in {rows}. Only the most specific "
            "PheCode of an ICD code counts."
        )
        notes.append(Note(template, file=file_name, rows=format_count(parent_count, "row")))
    if not is_supported.all():
        names = format_names(sorted(set(rows.loc[~is_supported, "vocabulary"].fillna("blank"))))
        notes.append(
            Note(
                "{file} has {rows} without a supported vocabulary{names}, which are not used.",
                file=file_name,
                rows=format_count(int((~is_supported).sum()), "row"),
                names=Private(f" ({names})", ""),
            )
        )
    unpadded_entries = {
        (vocabulary, icd.strip_filler(code)): phecodes
        for (vocabulary, code), phecodes in entries.items()
        if len(code) == 4
    }
    return unpadded_entries | entries, notes


def _read_map_rows(table: Table, code_key: str) -> pd.DataFrame:
    """Return `vocabulary`, `code` and `phecode` for the rows with a PheCode and a `code_key`.

    A vocabulary column takes precedence over the header `code_key`, which applies to blank cells.
    """
    header_vocabulary = icd.parse_vocabulary(code_key)
    keys = find_vocabulary_keys(table, (key for key in CANDIDATE_KEYS if key != code_key))
    if not keys and not header_vocabulary:
        raise table.make_missing_column_error(
            f"'vocabulary_id', to say which ICD revision its column {code_key!r} holds"
        )
    # PheTK's flag is 9 or 10, and only the file name distinguishes WHO from CM.
    is_cm = (
        header_vocabulary in (icd.ICD9CM, icd.ICD10CM)
        if header_vocabulary
        else keys == ["flag"] and "who" not in table.name.lower()
    )
    vocabularies = pd.Series(parse_vocabulary_columns(table, keys, is_cm), dtype=object)
    if header_vocabulary:
        vocabularies = vocabularies.where(vocabularies.notna(), header_vocabulary)
    codes = parse_code_column(table, code_key)
    reject_numeric_icd9(
        table, code_key, codes, vocabularies.isin([icd.ICD9, icd.ICD9CM]).to_numpy()
    )
    phecodes = normalize_phecodes(parse_code_column(table, "phecode"))
    rows = pd.DataFrame({"vocabulary": vocabularies, "code": codes, "phecode": phecodes})
    return rows.dropna(subset=["code", "phecode"]).astype(object)


def _drop_rolled_up_parents(
    listed_phecodes: dict[tuple[str, str], tuple[str, ...]],
) -> dict[tuple[str, str], tuple[str, ...]]:
    """Return each code's PheCodes, without their ancestors if the map is rolled up."""
    entries = {key: _drop_parents(phecodes) for key, phecodes in listed_phecodes.items()}
    rolled_up_count = sum(len(entries[key]) < len(listed_phecodes[key]) for key in entries)
    return entries if rolled_up_count >= _MIN_ROLLED_UP_SHARE * len(entries) else listed_phecodes


def _drop_parents(phecodes: tuple[str, ...]) -> tuple[str, ...]:
    """Return the `phecodes` that are not an ancestor of another."""
    return tuple(
        phecode
        for phecode in phecodes
        if not any(is_child_code(other, phecode) for other in phecodes)
    )
