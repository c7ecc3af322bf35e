"""Escaping of spreadsheet formulas in exported CSV files."""

import pandas as pd

from riskbench.csv_tables import read_csv, write_csv

FORMULAS = ["=1+1", "+a", "-a", "@a", "\t=a", "'quoted"]


def test_formulas_are_escaped_and_round_trip(tmp_path):
    names = [*FORMULAS, "008.5", "NA", "-7"]
    table = pd.DataFrame({"endpoint": names, "=other": [*FORMULAS, *"abc"], "value": -0.1})
    write_csv(table, tmp_path / "a.csv")
    raw = pd.read_csv(tmp_path / "a.csv", header=None, dtype=str, keep_default_na=False)
    assert (raw.iloc[1:7, :2].map(lambda cell: cell[0]) == "'").all(axis=None)
    assert (raw.iloc[0, 1], raw.iloc[-1, 0], raw.iloc[1, 2]) == ("'=other", "-7", "-0.1")
    assert read_csv(tmp_path / "a.csv").equals(table)
