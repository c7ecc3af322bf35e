"""Round trips of result tables through CSV."""

import numpy as np
import pandas as pd

from riskbench.csv_tables import read_csv, write_csv_chunks


def test_chunked_csv_round_trips_text_and_floats(tmp_path):
    ids = ["=1+1", "'=1+1", "007", 'a,"b"', ""]
    table = pd.DataFrame({"id": pd.Categorical(ids), "risk": [1 / 3, np.nan, 1e-300, 1.0, 0.1]})
    write_csv_chunks([table, table[:2]], tmp_path / "long.csv")

    assert (tmp_path / "long.csv").read_text().splitlines()[1].startswith('"\'=1+1",')
    actual = read_csv(tmp_path / "long.csv")
    assert list(actual["id"]) == ids + ids[:2]
    np.testing.assert_array_equal(actual["risk"], [*table["risk"], *table["risk"][:2]])
