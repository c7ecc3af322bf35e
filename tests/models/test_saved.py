"""Saving, loading, integrity checks and external validation of ALADYNOULLI fits."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from riskbench import (
    Context,
    Fingerprint,
    LoadedFit,
    RecordStart,
    Study,
    TrainingProvenance,
    UserError,
    Window,
    check_model,
    evaluate,
    fit,
    predict,
)
from riskbench.cli import main
from riskbench.cohorts.simulated import simulate
from riskbench.cohorts.tables import from_tables
from riskbench.design import protocols
from riskbench.design.splits import Batches, ColumnSplit, KFold
from riskbench.design.training_overlap import APPROXIMATE_CHECK
from riskbench.modeling.fit_migration import migrate_record
from riskbench.models.aladynoulli import Aladynoulli, AladynoulliPaper
from riskbench.models.saved import NO_CHECKSUM, Saved
from riskbench.models.stacked import Stacked
from tests.toy_models import AUC_ONLY

WINDOWS = [Window(0, 1), Window(0, 10)]
SHARED = {"prs": "shared", "pcs": "shared"}
FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "saved_fits"
CPU = Study(device="cpu")
TRAIN_SIZE = 1511


@pytest.fixture(scope="module")
def train():
    return simulate(TRAIN_SIZE, seed=1, diseases=30)


@pytest.fixture(scope="module")
def external_cohort():
    return simulate(600, seed=2, diseases=30)


@pytest.fixture(
    scope="module", params=[Aladynoulli(), AladynoulliPaper(epochs=20)], ids=["default", "paper"]
)
def original(request, train):
    fit(request.param, train, CPU)
    return request.param


@pytest.fixture(scope="module")
def fit_directory(original, tmp_path_factory):
    original.save(path := tmp_path_factory.mktemp("fit"))
    return path


def predict_risks(model, cohort, **context):
    model.check(cohort.get_layout())
    model.fit(cohort.get_layout(), Context((), baseline_history=cohort.history(), **context))
    return model.predict(cohort.history(), WINDOWS)


def with_people(cohort, people):
    columns = tuple(name for name in cohort.baseline_columns if name in people)
    return replace(cohort, people=people, baseline_columns=columns)


def test_loaded_fit_reproduces_original_risks(original, fit_directory, external_cohort):
    expected = original.predict(external_cohort.history(), WINDOWS)
    np.testing.assert_array_equal(
        predict_risks(Saved(fit_directory, **SHARED), external_cohort), expected
    )


@pytest.mark.gpu
def test_loaded_fit_reproduces_risks_on_gpu(original, fit_directory, external_cohort):
    expected = original.predict(external_cohort.history(), WINDOWS)
    np.testing.assert_allclose(
        predict_risks(Saved(fit_directory, **SHARED), external_cohort, device="cuda"),
        expected,
        2e-3,
    )


def test_saved_fit_passes_check_model(fit_directory, external_cohort):
    check_model(Saved(fit_directory, **SHARED), external_cohort.take(np.arange(100)))


def test_saved_files_contain_no_person_level_data(fit_directory, train):
    assert sorted(path.name for path in fit_directory.iterdir()) == ["fit.json", "fit.safetensors"]
    tensors = safetensors.numpy.load_file(fit_directory / "fit.safetensors")
    assert max(size for tensor in tensors.values() for size in tensor.shape) < 200
    text = (fit_directory / "fit.json").read_text()
    assert not any(f'"{person}"' in text for person in train.people["id"])
    assert json.loads(text)["training_people"] == asdict(Fingerprint.from_people(train.people))


@pytest.mark.parametrize("split", [KFold(), Batches(), ColumnSplit()])
@pytest.mark.parametrize("person_count", [TRAIN_SIZE, 200])
def test_training_cohort_is_rejected_under_any_split_or_filter(
    fit_directory, train, split, person_count
):
    labels = np.where(np.arange(len(train)) % 2, "train", "test")
    cohort = with_people(train, train.people.assign(split=labels)).take(np.arange(person_count))
    with pytest.raises(UserError, match="was fitted on these people"):
        evaluate(cohort, {"saved": Saved(fit_directory, **SHARED)}, replace(CPU, split=split))


def test_training_cohort_is_rejected_in_nested_stack(fit_directory, train, external_cohort):
    unrelated_fit = Saved(fit_directory, **SHARED)
    unrelated_fit.frozen = TrainingProvenance.from_cohort(external_cohort)
    stack = Stacked({"elsewhere": unrelated_fit, "inner": Stacked({"here": Saved(fit_directory)})})
    with pytest.raises(UserError, match="fitted on these people"):
        evaluate(train, {"stack": stack}, CPU)


def test_held_out_split_of_training_cohort_is_scored(train, tmp_path):
    people = train.people.assign(split=np.where(np.arange(len(train)) < 1000, "train", "test"))
    events = train.diagnoses
    rows = {"code": np.take(events.names, events.kind), "age": events.age}
    cohort = from_tables(
        people, pd.DataFrame({"id": people["id"].to_numpy()[events.person], **rows})
    )
    study = replace(CPU, split=ColumnSplit())
    fit(model := Aladynoulli(), cohort, study)
    model.save(tmp_path)
    metrics = evaluate(
        cohort, {"saved": Saved(tmp_path, **SHARED), "fresh": Aladynoulli()}, study
    ).metrics
    saved, fresh = (metrics.loc[metrics["model"] == name, "value"] for name in ("saved", "fresh"))
    np.testing.assert_allclose(saved, fresh)
    with pytest.raises(UserError, match="was fitted on these people"):
        evaluate(cohort, {"saved": Saved(tmp_path, **SHARED)}, CPU)


def merge_people(*cohorts):
    """Return a new cohort from the tables of `cohorts`, which must have distinct ids."""
    diagnoses = [
        pd.DataFrame(
            {
                "id": cohort.people["id"].to_numpy()[cohort.diagnoses.person],
                "code": np.take(cohort.diagnoses.names, cohort.diagnoses.kind),
                "age": cohort.diagnoses.age,
            }
        )
        for cohort in cohorts
    ]
    return from_tables(pd.concat([cohort.people for cohort in cohorts]), pd.concat(diagnoses))


def add_id_prefix(cohort, prefix):
    return with_people(cohort, cohort.people.assign(id=prefix + cohort.people["id"]))


@pytest.mark.parametrize("prefix", ["", "renamed"])
def test_single_training_person_is_rejected_by_copied_fit(
    fit_directory, train, external_cohort, tmp_path, monkeypatch, prefix
):
    copy = shutil.copytree(fit_directory, tmp_path / "copy")
    monkeypatch.chdir(tmp_path)
    cohort = merge_people(
        add_id_prefix(external_cohort, "new"), add_id_prefix(train.take(np.array([7])), prefix)
    )
    with pytest.raises(UserError, match="its training set has 1 of the 601 to be scored"):
        evaluate(cohort, {"saved": Saved(copy, **SHARED)}, CPU)


def test_overlap_check_is_approximate_only_in_another_workspace(
    fit_directory, train, external_cohort, tmp_path, monkeypatch
):
    models, study = {"saved": Saved(fit_directory, **SHARED)}, replace(CPU, metrics=AUC_ONLY)
    assert APPROXIMATE_CHECK not in evaluate(external_cohort, models, study).notes.get("saved", [])
    monkeypatch.setenv("RISKBENCH_STATE_DIR", str(tmp_path))
    assert APPROXIMATE_CHECK in evaluate(external_cohort, models, study).notes["saved"]
    with pytest.raises(UserError, match="match the sketch of its training set"):
        evaluate(merge_people(train.take(np.arange(300))), models, study)


def test_prs_and_pcs_settings_are_required(fit_directory, external_cohort):
    with pytest.raises(UserError, match="Set prs=shared"):
        predict_risks(Saved(fit_directory), external_cohort)
    with pytest.raises(UserError, match="Set pcs=shared"):
        predict_risks(Saved(fit_directory, prs="drop"), external_cohort)


def test_rescale_inverts_affine_change_of_prs(fit_directory, train):
    cohort, scores = train, train.people.filter(like="prs_")
    shifted = with_people(cohort, cohort.people.assign(**(40 * scores + 7)))
    expected = predict_risks(Saved(fit_directory, **SHARED), cohort)
    np.testing.assert_allclose(
        predict_risks(Saved(fit_directory, "rescale", "shared"), shifted), expected, 2e-3
    )
    with pytest.raises(UserError, match="at least 100 people"):
        predict_risks(Saved(fit_directory, "rescale", "shared"), cohort.take(np.arange(5)))


def test_missing_columns_equal_dropped_columns_and_are_noted(fit_directory, external_cohort):
    without_genetics = with_people(
        external_cohort, external_cohort.people.filter(regex="^(?!prs_|pc_)")
    )
    notes = []
    actual = predict_risks(Saved(fit_directory), without_genetics, note=notes.append)
    np.testing.assert_allclose(
        predict_risks(Saved(fit_directory, "drop", "drop"), external_cohort), actual, 1e-3
    )
    assert notes[0].startswith("Missing columns, whose values count as missing: pc_1,")


def test_missing_diseases_are_reported_and_may_count_as_unrecorded(original, fit_directory):
    reduced_cohort, notes = simulate(600, seed=2, diseases=20), []
    default_risks = predict_risks(Saved(fit_directory, **SHARED), reduced_cohort, note=notes.append)
    missing = sorted(set(original.layout.diseases) - set(reduced_cohort.diagnoses.names))
    (note,) = notes
    assert f"10 of the fit's 30 diseases never occur in this cohort: {', '.join(missing)}." in note
    unrecorded = predict_risks(Saved(fit_directory, **SHARED, unrecorded=missing), reduced_cohort)
    assert default_risks.shape[1] == len(reduced_cohort.endpoints)
    assert not np.allclose(unrecorded, default_risks, rtol=0.01)


def test_new_people_use_training_vocabulary_and_covariate_levels(tmp_path):
    random, person_count = np.random.default_rng(0), 600
    site = random.choice(["East", "West"], person_count)
    people = pd.DataFrame(
        {"id": range(person_count), "sex": "female", "recruitment_age": 50.5, "site": site}
    )
    # ICD-9, although 401.1 is also a PheCode.
    codes = np.repeat(["250.00", "401.1", "428.0"], person_count)
    event_times = random.exponential(np.tile(np.where(site == "East", 20, 200), 3))
    diagnoses = pd.DataFrame(
        {"id": np.tile(range(person_count), 3), "code": codes, "age": 45 + event_times}
    )
    cohort = from_tables(people.assign(end_age=53.5, died=False), diagnoses, covariates=["site"])
    fit(model := Aladynoulli(covariates=["site"]), cohort, CPU)
    model.save(tmp_path)
    saved = Saved(tmp_path)

    new_people = people[:5].assign(
        site=["west", "East", "Centre", None, "East"], recruitment_age=50.5
    )
    new_people.loc[4, ["sex", "recruitment_age"]] = "male", 80
    earlier = pd.DataFrame({"id": 4, "code": ["401.1", "428.0"], "age": 40})
    new_people = from_tables(new_people, earlier, covariates=["site"], to_predict=saved.frozen)
    table = predict(saved, new_people).set_index(["endpoint", "horizon", "id"]).sort_index()

    west, east, unknown, blank, _ = table["risk"]["250.00", 1]
    assert west < unknown == blank < east
    assert table["note"]["428.0", 1, "4"] == "already diagnosed"
    assert table["note"]["428.0", 10, "0"].startswith("extrapolated beyond the maximum follow-up")
    flagged_rows = [
        list(np.flatnonzero(mask)) for mask in saved.shortfalls(new_people.history()).values()
    ]
    assert flagged_rows == [[], [4], [0, 1, 2, 3, 4], [4], [2]]


def test_disjoint_vocabulary_is_rejected(fit_directory, external_cohort):
    renamed = replace(
        external_cohort.diagnoses,
        names=tuple(f"X{name}" for name in external_cohort.diagnoses.names),
    )
    with pytest.raises(UserError, match="Map them to the same vocabulary"):
        predict_risks(Saved(fit_directory, **SHARED), replace(external_cohort, diagnoses=renamed))


@pytest.mark.parametrize("original", [Aladynoulli()], indirect=True)
def test_other_protocols_are_declined_and_other_death_setting_is_rejected(
    fit_directory, external_cohort
):
    models = {"saved": Saved(fit_directory, **SHARED)}
    study = replace(CPU, protocols=[protocols.dynamic(2)])
    auc = evaluate(external_cohort, models, study).metrics.query(
        "metric == 'auc' and endpoint == 'ASCVD'"
    )
    assert "not made for this protocol" in auc.set_index("task")["note"]["dynamic_1"]
    assert np.isnan(auc.set_index("task")["value"]["dynamic_pooled"])
    with pytest.raises(UserError, match="made with death=compete"):
        evaluate(external_cohort, models, replace(CPU, death="censor"))


def test_save_does_not_overwrite_existing_fit(original, fit_directory):
    with pytest.raises(UserError, match="holds a fit already"):
        original.save(fit_directory)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("fit.safetensors", lambda data: data[:-8], "is damaged"),
        ("fit.safetensors", lambda data: data[:-64] + bytes(63) + b"x", "is damaged"),
        ("fit.json", lambda data: data[:100], "is damaged"),
        ("fit.json", lambda data: data.replace(b"compete", b"censor"), "changed after saving"),
        ("fit.json", lambda data: data.replace(b'version": 4', b'version": 2'), "changed after"),
        ("fit.json", lambda data: data.replace(b"record_sha256", b"other"), "is damaged"),
        (
            "fit.json",
            lambda data: data.replace(b'version": 4', b'version": 9'),
            "Upgrade riskbench",
        ),
    ],
)
def test_damaged_and_newer_fits_are_rejected(fit_directory, tmp_path, name, change, message):
    copy = shutil.copytree(fit_directory, tmp_path / "copy")
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    with pytest.raises(UserError, match=message):
        Saved(copy)


@pytest.mark.parametrize("name", sorted(path.name for path in FIXTURE_DIRECTORY.glob("format_*")))
def test_every_format_reproduces_its_recorded_risks(name):
    model = Saved(FIXTURE_DIRECTORY / name, **SHARED)
    tables = (
        pd.read_csv(FIXTURE_DIRECTORY / f"{table}.csv", dtype=str)
        for table in ("people", "diagnoses")
    )
    actual = predict(model, from_tables(*tables, to_predict=model.frozen))
    np.testing.assert_allclose(
        actual["risk"], pd.read_csv(FIXTURE_DIRECTORY / name / "risks.csv")["risk"], 2e-3
    )


def copy_edited_fit(source, tmp_path, path, value):
    """Copy the fit in `source`, and set the entry of fit.json at the keys `path` to `value`."""
    copy = shutil.copytree(source, tmp_path / "copy")
    record = parent = json.loads((copy / "fit.json").read_text())
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    (copy / "fit.json").write_text(json.dumps(record, sort_keys=True), newline="\r\n")
    return copy


def test_checksum_ignores_json_formatting(tmp_path):
    assert Saved(copy_edited_fit(FIXTURE_DIRECTORY / "format_3", tmp_path, ["seed"], 0)).frozen


@pytest.mark.parametrize("name", ["format_1", "format_2", "format_3"])
@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["covariates", "mean", 1], 0.4),
        (["covariates", "scale", 0], -1.0),
        (["covariates", "terms", 1, 1], "female"),
        (["diseases", 0], "999"),
        (["bands", "width"], 0.4),
        (["death"], "ignore"),
        (["endpoints", 0, "name"], "Stroke"),
        (["details", "recalibration", 0, 1, 1], 4),
        (["details", "recalibration", 4, 2, 1, 0], 0.19),
        (["details", "recalibration", 4, 2, 0, 0], float("nan")),
    ],
)
def test_edited_fit_is_rejected_in_every_format(tmp_path, name, path, value):
    with pytest.raises(UserError, match=r"fit\.json was changed after saving"):
        Saved(copy_edited_fit(FIXTURE_DIRECTORY / name, tmp_path, path, value))


@pytest.mark.parametrize(("name", "expected"), [("format_2", True), ("format_3", False)])
def test_missing_checksum_is_noted(external_cohort, name, expected):
    notes = []
    predict_risks(Saved(FIXTURE_DIRECTORY / name, **SHARED), external_cohort, note=notes.append)
    assert (NO_CHECKSUM in notes) == expected


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["details", "epochs"], 2.5),
        (["details", "record_start"], asdict(RecordStart(lookback=0.0))),
        (["covariates", "mean", 1], 0.4),
        (["bands", "width"], 2),
    ],
)
def test_edited_format_2_paper_fit_is_rejected(tmp_path, path, value):
    with pytest.raises(UserError, match=r"fit\.json was changed after saving"):
        Saved(copy_edited_fit(FIXTURE_DIRECTORY / "format_2_paper", tmp_path, path, value))


@pytest.mark.parametrize("name", ["format_3", "format_3_paper"])
def test_checksum_covers_record_start(tmp_path, name):
    with pytest.raises(UserError, match="fails its record_sha256"):
        Saved(
            copy_edited_fit(
                FIXTURE_DIRECTORY / name, tmp_path, ["details", "record_start", "age"], 1.0
            )
        )


@pytest.mark.parametrize(
    "bounds", [None, {}, asdict(RecordStart(age=-1)), asdict(RecordStart(calendar_time=1996))]
)
def test_format_3_requires_valid_record_start(bounds):
    record = json.loads((FIXTURE_DIRECTORY / "format_3" / "fit.json").read_text())
    record["details"]["record_start"] = bounds
    with pytest.raises(ValueError, match=r"details\.record_start is missing or invalid"):
        migrate_record(record, {})


def test_rare_levels_of_a_text_covariate_are_not_saved(train, tmp_path):
    ancestry = np.resize(np.array(["first", "second"], object), len(train))
    ancestry[:5] = ["aaa_unique", *["zzz_rare"] * 4]
    cohort = with_people(train, train.people.assign(ancestry=ancestry))
    cohort = replace(cohort, baseline_columns=("ancestry",))
    model = AladynoulliPaper(covariates=["ancestry"], epochs=1)
    fit(model, cohort, CPU)
    model.save(tmp_path)
    text = (tmp_path / "fit.json").read_text()
    assert [level in text for level in ("second", "aaa_unique", "zzz_rare")] == [True, False, False]
    covariates = LoadedFit(tmp_path).decode_state("cpu")["covariates"]
    assert covariates.mean == [pytest.approx(np.mean(ancestry[5:] == "second"))]


def test_an_unwritable_home_directory_stops_the_command_before_fitting(
    tmp_path, monkeypatch, capsys
):
    # A file cannot contain a directory, whatever the user's privileges.
    (tmp_path / "home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for variable in ("RISKBENCH_STATE_DIR", "XDG_STATE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(Aladynoulli, "fit", lambda *_: pytest.fail("The model was fitted."))
    assert main(["fit", "cohort.n=300", f"hydra.run.dir={tmp_path / 'fit'}"]) == 2
    assert "Set RISKBENCH_STATE_DIR" in " ".join("".join(capsys.readouterr()).split())
