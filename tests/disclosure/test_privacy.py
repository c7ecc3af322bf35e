"""The allowlist of settings, structured notes, and names that come from the data."""

import json
import pickle
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
import yaml

from riskbench import Note, Private, Study, evaluate
from riskbench.cli.messages import BUILTIN_CONFIG_DIRECTORY
from riskbench.cohorts.tables import from_tables
from riskbench.design.column_notes import DUPLICATES_GROUPED, UNUSED_SPLIT, UNUSED_WEIGHT
from riskbench.design.description import ModelKind, StudyDesign
from riskbench.design.training_overlap import APPROXIMATE_CHECK
from riskbench.disclosure.redaction import Redactor
from riskbench.disclosure.settings import ReportSettings
from riskbench.disclosure.settings_allowlist import (
    DATA_SETTINGS,
    EXECUTION_KEYS,
    PATH_SETTINGS,
    PRIVATE,
    PUBLIC_SETTINGS,
    PUBLIC_TOP_LEVEL_KEYS,
    format_settings,
    list_settings,
)
from riskbench.metrics.censoring import CensoringWarning
from riskbench.report import RunMetadata, write_report
from riskbench.report.comparison import compare_runs
from riskbench.report.job_settings import FAILURE, label_private_settings, redact_failures
from riskbench.report.migration import migrate_results, migrate_run
from riskbench.report.redacted_results import RARE_ENDPOINT, RedactedResults
from riskbench.report.runs import ComparedRun, tabulate_variants
from tests.report.inspection import extract_text, find_leaks
from tests.toy_models import Formula

SECRETS = {"apikey": "hunter", "passwd": "x", "auth": {"alice": "y"}, "pin": 4711, "on": True}


class NotingModel(Formula):
    public_settings = ("penalty",)

    def fit(self, train, context):
        super().fit(train, context)
        context.note(
            Note("Ran {epochs} epochs at {site}.", epochs=7, site=Private("Oslo", "a site"))
        )
        context.note(Note("Dropped {name}.", name=Private("Ingrid")))
        context.note("Saw Huntington disease. Saw Faroese people. Used hunter. Saw asthma.")
        context.note("It stopped at penalty=3.")

    def remarks(self, endpoint, query):
        return Note("tuned in {site}", site=Private("Bergen", "one site"))

    def shortfalls(self, history):
        return {
            Note("born in {site}", site=Private("Molde", "a town")): np.ones(len(history), bool)
        }


MODEL = {"_target_": f"{__name__}.NotingModel", "penalty": 3, **SECRETS}
CONFIG = {"models": {"mine": MODEL}, "seed": 0}


def build_cohort(case_counts):
    """Return 400 people, with `case_counts` people for each code and no endpoints table."""
    index = np.arange(400)
    people = pd.DataFrame({"id": [f"p{row}" for row in index], "sex": "female", "died": 0})
    people = people.assign(
        recruitment_age=50.0, end_age=62.0, origin=np.where(index < 3, "Faroese", "Danish")
    )
    diagnoses = pd.concat(
        people[["id"]][:count].assign(code=code, age=55.0) for code, count in case_counts.items()
    )
    return from_tables(people, diagnoses, covariates=["origin"])


def run_model(cohort):
    """Return the tables, and the run's metadata after a round trip through JSON."""
    study = Study(device="cpu")
    model = NotingModel(lambda history: np.linspace(0.1, 0.2, len(history)))
    results = evaluate(cohort, {"mine": model}, study)
    metadata = RunMetadata.from_run(cohort, study, results, [], CONFIG)
    return results.tables, RunMetadata(**json.loads(json.dumps(asdict(metadata))))


def dump_release(release):
    tables = (table.to_csv() for table in release.tables.values())
    return "\n".join([json.dumps(asdict(release.metadata)), *tables])


def format_config(config):
    return format_settings(list_settings(config, import_targets=True), lambda column, level: True)


@pytest.fixture(scope="module")
def results():
    return run_model(
        build_cohort({"asthma": 150, "gout": 21, "mumps": 20, "Huntington disease": 1})
    )


def test_only_declared_settings_of_a_plug_in_are_public():
    expected = {f"models.mine.{name}": PRIVATE for name in SECRETS}
    expected |= {"models.mine": "NotingModel", "models.mine.penalty": "3", "seed": "0"}
    assert format_config(CONFIG) == expected
    declared = format_config({**CONFIG, "report": {"public_settings": ["models.*.on"]}})
    assert declared == expected | {"models.mine.on": "true"}


def test_a_plug_in_inside_a_built_in_model_stays_private():
    parts = {"mine": {"_target_": "my.Model", "folds": 4711}}
    stacked = {"_target_": "riskbench.models.stacked.Stacked", "folds": 5, "parts": parts}
    settings = format_config({"models": {"stack": {**stacked, "columns": [parts["mine"]]}}})
    assert settings["models.stack.folds"] == "5"
    assert settings["models.stack.parts.mine"] == "Model"
    assert "4711" not in json.dumps(settings)


def test_a_note_is_its_full_text_and_keeps_its_public_text():
    inner = Note("{count:,} rows", count=Private(1234, "some"))
    note = pickle.loads(pickle.dumps(Note("{name}: {inner} {{x}}", name="a", inner=inner)))
    assert (note, str(note).public_text) == ("a: 1,234 rows {x}", "a: some rows {x}")
    assert Note("{inner}", inner=Note("{id}", id=Private("p1"))).public_text == ""


def test_only_public_fields_and_common_names_are_exported(results):
    release = RedactedResults.from_tables(*results, ReportSettings())
    assert release.endpoints == ["asthma", "gout"]
    assert release.metadata.model_notes["mine"] == [
        "Ran 7 epochs at a site.",
        "Details not exported. Saw asthma.",
        "It stopped at penalty=3.",
        "Notes that may hold counts, ids, paths or rare names are only in run.json.",
    ]
    text = dump_release(release)
    private = ["Oslo", "Ingrid", "Bergen", "Molde", "Faroese", "Hunt", "mumps", "hunter", "#"]
    assert [word for word in private if word in text] == []
    assert "tuned in one site" in text
    assert "born in a town" in text
    assert len(RedactedResults.from_tables(*results, ReportSettings(0)).endpoints) == 4
    assert RedactedResults.from_tables(*results, ReportSettings(21)).endpoints == ["asthma"]


def test_a_cohort_with_only_rare_endpoints_names_none(tmp_path):
    write_report(tmp_path, *run_model(build_cohort({"mumps": 5, "gout": 2})), ReportSettings())
    assert RARE_ENDPOINT in extract_text(tmp_path / "index.html")
    assert find_leaks(tmp_path, secrets=["gout", "mumps"]) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7 people of 1,507. It ran.", "Details not exported. It ran."),
        ("no interval: one case; pooled", "no interval (details not exported); pooled"),
        ("no prediction: no row in a.csv", "no prediction (details not exported)"),
        ("an unknown label, such as 'x'", "an unknown label (details not exported)"),
        ("Id ab is odd.", "Details not exported."),
        ("It was still improving at #.", "Details not exported."),
        ("It stopped at max_epochs=20.", "It stopped at max_epochs=20."),
        ("It stopped at max_epochs=20.5.", "Details not exported."),
        ("the 10-year O/E; over 3 of 10 landmarks", "the 10-year O/E; over 3 of 10 landmarks"),
        ("sbp outside 90 to 200, for Type2", "sbp outside 90 to 200, for Type2"),
    ],
)
def test_plain_text_is_cut_at_the_first_private_clause(text, expected):
    assert Redactor(True, {"Type2", "max_epochs=20"}, {"ab"}).redact_text(text) == expected


def test_a_list_of_endpoints_keeps_its_common_ones():
    redactor = Redactor(True, private_terms={"a", "c"}, omitted_endpoints={"a", "c"})
    notes = ["For a, b, c, d: no convergence.", "For a, c: separation."]
    assert redactor.redact_notes(notes) == ["For b, d: no convergence."]


def test_private_hyperparameters_are_labelled_in_order_and_pooled_over_seeds(results, tmp_path):
    run = ComparedRun.from_results("", RedactedResults.from_tables(*results, ReportSettings()))
    origins = []
    runs = []
    for index, (pin, seed) in enumerate([(9, 0), (4, 1), (9, 1)]):
        origins.append(tmp_path / str(index))
        origins[-1].mkdir()
        config = {"models": {"mine": {**MODEL, "pin": pin}}}
        (origins[-1] / "run.json").write_text(json.dumps({"config": config}))
        metadata = replace(run.metadata, settings={**run.metadata.settings, "seed": str(seed)})
        runs.append(replace(run, name=str(index), metadata=metadata))
    labelled = tabulate_variants(label_private_settings(runs, origins))
    assert labelled.to_dict("list") == {"models.mine.pin": ["value 1", "value 2", "value 1"]}
    exports = [origin / "export" for origin in origins]
    assert list(tabulate_variants(label_private_settings(runs, exports))["run"]) == ["0", "1", "2"]


def test_failed_jobs_show_no_message_and_no_private_setting(results):
    run = ComparedRun.from_results("0", RedactedResults.from_tables(*results, ReportSettings()))
    name = "1: seed=1 models.mine.penalty=4 models.mine.pin=12 models.mine.auth='a seed=b'"
    expected = (
        f"1: seed=1 models.mine.penalty=4 models.mine.pin={PRIVATE} models.mine.auth={PRIVATE}"
    )
    assert redact_failures({name: "KeyError: quill"}, [run]) == {expected: FAILURE}


def test_results_stored_under_the_first_export_rules_lose_secrets_and_rare_names(results):
    tables, metadata = results
    stored = replace(
        metadata,
        settings={"models.mine": "NotingModel", "models.mine.apikey": "hunter", "seed": "0"},
        model_notes={"mine": ["The fit was still improving at #."]},
        private_terms=[],
        name_counts={},
        export_rules=1,
    )
    exported = RedactedResults.from_tables(tables, stored, ReportSettings())
    assert "Huntington" in dump_release(exported)
    migrated = migrate_run(stored, {"config": CONFIG}, tables["metrics"])
    for release in (
        migrate_results(exported),
        RedactedResults.from_tables(tables, migrated, ReportSettings()),
    ):
        assert release.endpoints == ["asthma", "gout"]
        assert [word for word in ("Hunt", "hunter", "#") if word in dump_release(release)] == []


def test_every_built_in_setting_is_classified():
    root = yaml.safe_load((BUILTIN_CONFIG_DIRECTORY / "config.yaml").read_text())
    assert set(root) - {"defaults", *PUBLIC_TOP_LEVEL_KEYS, *EXECUTION_KEYS} == {"eligibility"}
    entries = [("eligibility", root["eligibility"])] + [
        ("cohort" if group == "shared" else group, yaml.safe_load(path.read_text()))
        for group in (*PUBLIC_SETTINGS, "shared")
        for path in (BUILTIN_CONFIG_DIRECTORY / group).glob("*.yaml")
    ]
    unclassified = set()
    for section, entry in entries:
        names = " ".join(
            allowlist.get(section, "")
            for allowlist in (PUBLIC_SETTINGS, PATH_SETTINGS, DATA_SETTINGS)
        ).split()
        # An entry with its own `_target_` is classified by that target.
        keys = {key for key, value in entry.items() if "_target_" not in str(value)}
        if "*" not in names:
            unclassified |= {f"{section}.{key}" for key in keys - {"defaults", "_target_", *names}}
    assert unclassified == set()


def test_a_private_built_in_setting_is_shown_only_when_unset():
    for races, expected in [(None, "null"), ({"Faroese": "white"}, PRIVATE)]:
        model = {"_target_": "riskbench.models.scores.Pce", "races": races}
        assert format_config({"models": {"pce": model}})["models.pce.races"] == expected


def test_a_comparison_keeps_the_notes_on_validity(results, tmp_path):
    tables, metadata = results
    notes = [UNUSED_SPLIT, UNUSED_WEIGHT, DUPLICATES_GROUPED]
    warnings = [warning.value for warning in CensoringWarning]
    metadata = replace(
        metadata,
        input_notes=notes,
        model_notes={"mine": [APPROXIMATE_CHECK]},
        design=asdict(StudyDesign(model_kinds={"mine": ModelKind.SAVED})),
    )
    warned = {**tables, "metrics": tables["metrics"].assign(note="; ".join(warnings))}
    runs = [
        ComparedRun.from_results(
            name, RedactedResults.from_tables(content, metadata, ReportSettings())
        )
        for name, content in {"a": tables, "b": warned}.items()
    ]
    compare_runs(tmp_path, runs, {})
    text = extract_text(tmp_path / "index.html")
    expected = [*notes, APPROXIMATE_CHECK, "Run b: In recruitment_", *warnings]
    assert [note for note in expected if note not in text] == []


def test_reader_notes_omit_counts_and_unsupported_vocabularies():
    people = pd.DataFrame({"id": [f"p{row}" for row in range(400)], "sex": "female", "died": 0})
    people = people.assign(recruitment_age=50.0, end_age=62.0, bmi=[27.0] * 3 + [25.0] * 397)
    vocabularies = ["ClinicHIV"] + ["ICD10"] * 99
    diagnoses = people[["id"]][:100].assign(code="I21", age=55.0, vocabulary=vocabularies)
    cohort = from_tables(people, diagnoses, missing_codes={"bmi": [27]})
    assert "diagnoses with the vocabulary ClinicHIV" in cohort.source.dropped_counts
    text = dump_release(RedactedResults.from_tables(*run_model(cohort), ReportSettings()))
    assert "ClinicHIV" not in text
    assert "diagnoses with an unsupported vocabulary" in text
    assert "bmi has one of cohort.missing_codes in some rows" in text
