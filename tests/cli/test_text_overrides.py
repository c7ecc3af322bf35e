"""Paths, names and codes that look like numbers stay text on the command line."""

import json

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from riskbench.cli.text_overrides import quote_text_values

QUICK_RUN = "cohort=tables models=[cox] experiment=quick"


def parse_override(override):
    return OverridesParser.create().parse_override(quote_text_values(override))


@pytest.mark.parametrize("text", ["2024_01", "007", "1e3", "1.10", "+5", "inf", "nan"])
@pytest.mark.parametrize(
    "key",
    [
        *("cohort.path", "second_cohort.endpoints", "cohort.diseases", "eligibility.withdrawn"),
        *("hydra.run.dir", "hydra.sweep.subdir", "cache.dir", "save_tables", "weights.reference"),
        *("++models.saved.path", "genetics.folder", "genetics.genotypes", "+models.mine.data_path"),
    ],
)
def test_path_stays_text(key, text):
    assert str(parse_override(f"{key}={text}").value()) == text


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("cohort.path=2024", "2024"),
        ("cohort.join=[1_0, a,'2_0',3.10]", ["1_0", "a", "2_0", "3.10"]),
        ("models.sksurv.codes=[250.10,401]", ["250.10", "401"]),
        (
            "+models.b={path: 1_0,n:1_0,c:{file:[1e3]}}",
            {"path": "1_0", "n": 10, "c": {"file": ["1e3"]}},
        ),
        (r"cohort.path=a\,1_0", "a,1_0"),
        ('cohort.path="a,1_0,b"', "a,1_0,b"),
        ("cohort.path=${oc.env:A,1_0}", "${oc.env:A,1_0}"),
        (
            "eligibility.filter={site:[2024_01,3],smoker:1.0,income:{min:10_000}}",
            {"site": ["2024_01", 3], "smoker": 1.0, "income": {"min": 10_000}},
        ),
        ("+eligibility.filter.site=2024_01", "2024_01"),
        ("cache.dir=null", None),
        ("cohort.n=10_000", 10_000),
        ("cohort.diseases=12", 12),
        ("cohort.rows=[0,1_000]", [0, 1000]),
        ("genetics.threshold=5e-8", 5e-8),
        ("+models.mine.drop_path=0.1", 0.1),
    ],
)
def test_only_text_settings_are_quoted(override, expected):
    assert parse_override(override).value() == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [("1_0,1e3", ["1_0", "1e3"]), ("choice(1_0, 1e3)", ["1_0", "1e3"]), ("range(1,3)", ["1", "2"])],
)
def test_swept_paths_stay_text(values, expected):
    swept = parse_override(f"cohort.path={values}").sweep_string_iterator()
    assert [str(parse_override(f"cohort.path={value}").value()) for value in swept] == expected


@pytest.mark.usefixtures("tables")
def test_run_uses_directories_as_typed(riskbench, tmp_path):
    (tmp_path / "data").rename(tmp_path / "2024_01")
    status, _, error = riskbench(
        f"run {QUICK_RUN} cohort.path=2024_01 hydra.run.dir=1e3 cache.dir=1_0"
    )
    assert status == 0, error
    assert (tmp_path / "1e3/metrics.csv").is_file()
    assert (tmp_path / "1_0").is_dir()


@pytest.mark.usefixtures("tables")
def test_sweep_uses_directories_as_typed(riskbench, tmp_path):
    for name in ("2024_01", "1.10"):
        (tmp_path / name).symlink_to(tmp_path / "data")
    status, _, error = riskbench(f"run -m {QUICK_RUN} cohort.path=2024_01,1.10 hydra.sweep.dir=3_0")
    assert status == 0, error
    jobs = json.loads((tmp_path / "3_0/sweep.json").read_text())["jobs"]
    assert [job["settings"]["cohort.path"] for job in jobs] == ["2024_01", "1.10"]
