"""Detection of training people by the exported sketch and by the private training record."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from riskbench import Fingerprint, UserError
from riskbench.cohorts.noise import noise
from riskbench.data.fingerprint import _hash_people, _locate_draws
from riskbench.modeling.training_record import TrainingRecord, get_record_directory
from tests.toy_models import with_columns

DIGEST = "0" * 64


def generate_people(count, seed, prefix="", decimals=6):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": [f"{prefix}{index}" for index in range(count)],
            "sex": random.choice(["female", "male"], count),
            "recruitment_age": random.uniform(40, 70, count).round(decimals),
        }
    )


@pytest.fixture(scope="module")
def train():
    return noise(2000, seed=0, diseases=6)


@pytest.fixture(scope="module")
def record(train):
    return TrainingRecord.from_cohort(train)


@pytest.mark.parametrize("training_count", [450, 50_000])
def test_the_sketch_detects_300_training_people_and_no_others(training_count):
    people = generate_people(training_count, 0)
    sketch = Fingerprint.from_people(people)
    for seed in range(1, 11):
        members, others = people.sample(300, random_state=seed), generate_people(5000, seed, "x")
        assert sketch.has_overlap(members)
        assert sketch.has_overlap(pd.concat([others, members]).sample(frac=1, random_state=0))
        assert not sketch.has_overlap(others)


def test_equal_ids_with_coarse_ages_are_not_a_false_positive():
    first, second = (generate_people(100_000, seed, decimals=-1) for seed in (0, 1))
    chance_matches = (first == second).all(axis=1)
    # One pair in 20 then has the same key by chance.
    is_retained = ~chance_matches | (np.arange(len(first)) % 3 == 0)
    assert not Fingerprint.from_people(first).has_overlap(second[is_retained])


def test_the_sketch_changes_the_odds_of_membership_by_at_most_two():
    members, others = generate_people(30_000, 0), generate_people(30_000, 1, "x")
    sketch = Fingerprint.from_people(members)
    member_rate, other_rate = (
        sketch.compare_bits(_hash_people(people)).mean() for people in (members, others)
    )
    assert other_rate == pytest.approx(0.5, abs=0.01)
    assert 0.72 < member_rate < 0.75
    assert not any(sketch.has_overlap(members[row : row + 1]) for row in range(20))
    assert Fingerprint.from_people(members[::-1]) == sketch


def test_the_count_sketch_of_older_formats_detects_449_of_450():
    people = generate_people(450, 0)
    index, bit = _locate_draws(_hash_people(people), 4)
    sketch = Fingerprint(DIGEST, np.bincount(index, 2 * bit - 1).astype(int).tolist())
    assert sketch.has_overlap(people[1:])
    assert not any(sketch.has_overlap(generate_people(449, seed)) for seed in range(1, 50))


def test_another_biobank_with_the_same_ids_has_no_members(train, record):
    other = noise(2000, seed=1, diseases=6)
    assert set(other.people["id"]) == set(train.people["id"])
    assert not record.find_members(other).any()


@pytest.mark.parametrize("change", [np.floor, lambda age: age + 5], ids=["rounded", "landmark"])
def test_members_are_found_by_id_after_their_ages_change(train, record, change):
    subset = train.take(np.arange(40))
    changed = with_columns(subset, recruitment_age=change(subset.column("recruitment_age")))
    assert record.find_members(changed).all()


def test_members_are_found_by_their_data_under_new_ids(train, record):
    renamed = with_columns(train, id="new" + train.people["id"])
    has_diagnosis = np.isin(np.arange(len(train)), train.diagnoses.person)
    # A record with very little in it may match by chance.
    assert record.find_members(renamed)[has_diagnosis].mean() > 0.99
    shifted = replace(train.diagnoses, age=train.diagnoses.age - 0.1)
    assert not record.find_members(replace(renamed, diagnoses=shifted))[has_diagnosis].any()


def test_one_member_is_found_among_other_people_with_training_ids(train, record):
    ages = train.column("recruitment_age")
    mixed = with_columns(train, recruitment_age=np.append(ages[0], ages[1:] - 3), sex="female")
    mixed.people.loc[0, "sex"] = train.people["sex"][0]
    assert np.flatnonzero(record.find_members(mixed)).tolist() == [0]


def test_record_is_owner_only_and_corruption_raises(train, record, tmp_path, monkeypatch):
    monkeypatch.setenv("RISKBENCH_STATE_DIR", str(tmp_path / "state"))
    record.write_file(DIGEST, tmp_path / "fit")
    (path,) = get_record_directory().iterdir()
    assert (path.stat().st_mode | path.parent.stat().st_mode) & 0o077 == 0
    (loaded,) = TrainingRecord.read_all(DIGEST)
    assert loaded.find_members(train).all()
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"training record .* cannot be read"):
        TrainingRecord.read_all(DIGEST)


def test_unusable_state_directory_is_rejected(record, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for value, message in [
        (tmp_path / "file", "cannot be written"),
        (tmp_path / "fit" / "state", "would contain the person-level"),
        ("relative", "must be an absolute path"),
    ]:
        monkeypatch.setenv("RISKBENCH_STATE_DIR", str(value))
        with pytest.raises(UserError, match=message):
            record.write_file(DIGEST, tmp_path / "fit")


def test_the_default_directory_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("RISKBENCH_STATE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", "")
    assert get_record_directory() == tmp_path / ".local/state/riskbench/training_records"
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert get_record_directory() == tmp_path / "riskbench/training_records"
