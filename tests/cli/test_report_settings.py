"""`report.reference` and `report.labels` on the command line."""

from pathlib import Path

import pytest

from tests.report.inspection import extract_text

RUN = (
    "run cohort=tables cohort.path=data experiment=quick models=[cox] hydra.run.dir=out "
    "protocols.recruitment.horizons=[10] +models.mine._target_=counted.Counted"
)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("report.reference=pce", "report.reference is 'pce', which is not among the models"),
        ("report.labels={mine:Cox}", "cox and mine would share the label 'Cox'"),
    ],
)
def test_invalid_settings_are_refused_before_fitting(riskbench, tables, fits, setting, message):
    status, _, error = riskbench(f"{RUN} {setting}")
    assert (status, message in error, fits()) == (2, True, [])


@pytest.mark.slow
def test_the_settings_reach_the_terminal_the_page_and_a_rebuild(riskbench, tables, fits):
    status, stdout, _ = riskbench(f"{RUN} report.reference=mine +report.labels.mine=1e3")
    assert (status, "AUC compared with mine:" in stdout) == (0, True)
    assert riskbench("report out --out rebuilt")[0] == 0
    for directory in ("out/report", "rebuilt"):
        assert "Difference from 1e3" in extract_text(Path(directory, "index.html"))
