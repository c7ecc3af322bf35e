"""A change to any dependency of a fit invalidates its cache key, and no other change does."""

import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hydra.utils import instantiate
from lifelines import WeibullAFTFitter

from riskbench import RiskModel, Study, evaluate
from riskbench.cache import keys
from riskbench.cache.digest import UncacheableError, compute_digest
from riskbench.design import protocols, weights
from riskbench.design.splits import KFold
from riskbench.models.adapters import Lifelines
from riskbench.models.cox import Cox
from riskbench.models.saved import Saved
from riskbench.models.stacked import Stacked
from tests.built_in import NAMES, load_model_settings
from tests.toy_models import AUC_ONLY, ONE_YEAR, make_known_risk_cohort, with_columns

COHORT = make_known_risk_cohort(120, weight=np.linspace(1, 2, 120))
STUDY = Study(ONE_YEAR, KFold(2), metrics=AUC_ONLY, device="cpu")
PLUGIN_TEMPLATE = """
import numpy as np
from riskbench import RiskModel
{top}

class Mine(RiskModel):
    def __init__(self, setting=None):
        self.setting = setting

    def fit(self, train, context):
        {fit}

    def get_input_files(self):
        return self.setting or []

    def predict(self, history, windows):
        return np.full((len(history), 1, len(windows)), self.risk)
"""


class ConstantRiskModel(RiskModel):
    takes_weights = True

    def __init__(self, setting=None):
        self.setting = setting

    def get_input_files(self):
        return []

    def fit(self, train, context):
        pass

    def predict(self, history, windows):
        return np.full((len(history), 1, len(windows)), 0.1)


def count_reused_folds(model, cohort=COHORT, **changes):
    return evaluate(cohort, {"m": model}, replace(STUDY, **changes), cache="cache").work["m"].reused


def get_risk_and_reuse_count(model):
    """Return the first predicted risk, and the number of folds reused from the cache."""
    risks = []

    def record_risk(sample, predictions):
        risks.append(predictions.compute_scores(ONE_YEAR[0].tasks[0], 0)[0])

    cache_stats = evaluate(
        COHORT, {"m": model}, STUDY, cache="cache", on_predictions=record_risk
    ).work
    return risks[0], cache_stats["m"].reused


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def perturb_one_age(events):
    return replace(events, age=events.age + 1e-6 * (np.arange(len(events)) == 3))


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"death": "censor"},
        {"split": KFold(3)},
        {"protocols": (protocols.recruitment([2]),)},
        {"weights": weights.ColumnWeights()},
        {"cohort": with_columns(COHORT, risk=COHORT.column("risk") + (np.arange(120) == 7))},
        {"cohort": replace(COHORT, diagnoses=perturb_one_age(COHORT.diagnoses))},
        {"cohort": replace(COHORT, onsets=perturb_one_age(COHORT.onsets))},
        {"cohort": replace(COHORT, endpoints=(replace(COHORT.endpoints[0], sex="female"),))},
        {"cohort": replace(COHORT, baseline_columns=("risk",))},
    ],
)
def test_study_or_data_change_invalidates_the_key(change):
    assert [
        count_reused_folds(ConstantRiskModel()),
        count_reused_folds(ConstantRiskModel(), **change),
        count_reused_folds(ConstantRiskModel()),
    ] == [0, 0, 2]


def test_installation_change_invalidates_the_key(monkeypatch):
    count_reused_folds(ConstantRiskModel())
    monkeypatch.setattr(keys, "INSTALLATION_HASH", "another")
    assert count_reused_folds(ConstantRiskModel()) == 0


def test_key_ignores_names_order_other_models_and_scoring():
    evaluate(COHORT, {"a": ConstantRiskModel(1), "b": ConstantRiskModel(2)}, STUDY, cache="cache")
    study = replace(STUDY, weights=weights.ColumnWeights("score"))
    models = {
        "new": ConstantRiskModel(3),
        "b": ConstantRiskModel(2),
        "renamed": ConstantRiskModel(1),
    }
    cache_stats = evaluate(COHORT, models, study, cache="cache").work
    assert {name: stats.reused for name, stats in cache_stats.items()} == {
        "new": 0,
        "b": 2,
        "renamed": 2,
    }


def test_changed_component_invalidates_a_stacked_model(project):
    def create_stacked_model(risk, ridge):
        module = project({"mine.py": PLUGIN_TEMPLATE.format(top="", fit=f"self.risk = {risk}")})
        return Stacked({"mine": module.Mine(), "cox": Cox([], ridge=ridge)}, folds=2)

    parameter_sets = [(0.1, 0), (0.1, 0), (0.2, 0), (0.1, 1)]
    assert [
        count_reused_folds(create_stacked_model(*parameters)) for parameters in parameter_sets
    ] == [
        0,
        2,
        0,
        0,
    ]


READERS = {
    "plain": "float(Path('r.txt').read_text())",
    "rewritten": "float(Path('r.txt').read_text()); Path('r.txt').write_text(str(self.risk))",
    "compiled": "float(pyarrow.OSFile('R.TXT'.lower()).read())",
    "append_mode": "float(np.loadtxt('r.txt')); open('r.txt', 'a+').close()",
}


def create_source(fit, top="import pyarrow\nfrom pathlib import Path", declares=True):
    source = PLUGIN_TEMPLATE.format(top=top, fit=fit)
    return source if declares else source.replace("get_input_files", "unused")


@pytest.mark.parametrize("declares", [True, False])
@pytest.mark.parametrize("reader", READERS)
def test_a_changed_parameter_file_is_never_stale(project, reader, declares):
    files = {"mine.py": create_source(f"self.risk = {READERS[reader]}", declares=declares)}
    observed = [
        get_risk_and_reuse_count(project({**files, "r.txt": risk}).Mine(["r.txt"]))
        for risk in ("0.1", "0.1", "0.2")
    ]
    assert observed == [(0.1, 0), (0.1, 2 if declares else 0), (0.2, 0)]


def test_new_file_in_a_declared_directory_invalidates_the_key(project):
    source = create_source("self.risk = len(list(Path('parts').rglob('*.txt'))) / 10")
    steps = [{"mine.py": source, "parts/a.txt": "a"}, {"other": "c"}, {"parts/x/b.txt": "b"}]
    observed = [get_risk_and_reuse_count(project(files).Mine(["parts"])) for files in steps]
    assert observed == [(0.1, 0), (0.1, 2), (0.2, 0)]


def test_edit_to_a_sibling_module_invalidates_the_key(project):
    files = {
        "mine/__init__.py": create_source("from .helper import RISK; self.risk = RISK"),
    }
    observed = [
        get_risk_and_reuse_count(project({**files, "mine/helper.py": f"RISK = {risk}"}).Mine())
        for risk in (0.1, 0.1, 0.2)
    ]
    assert observed == [(0.1, 0), (0.1, 2), (0.2, 0)]


def test_edit_to_a_base_class_module_invalidates_the_key(project):
    source = "import base\nclass Mine(base.Mine):\n    def get_input_files(self): return []"
    observed = [
        get_risk_and_reuse_count(
            project({"mine.py": source, "base.py": create_source(f"self.risk = {risk}")}).Mine()
        )
        for risk in (0.1, 0.1, 0.2)
    ]
    assert observed == [(0.1, 0), (0.1, 2), (0.2, 0)]


def test_undeclared_setting_is_not_hashed_as_a_path():
    assert [
        count_reused_folds(ConstantRiskModel(".")),
        count_reused_folds(ConstantRiskModel(".")),
    ] == [0, 2]


@pytest.mark.parametrize("name", ["mine.py", "helper.py"])
def test_source_edited_after_import_is_not_cached(project, name):
    source = create_source("self.risk = max(0.1, RISK)", top="from helper import RISK")
    files = {"mine.py": source, "helper.py": "RISK = 0.1"}
    loaded = project(files)
    time.sleep(0.02)  # File timestamps follow a coarser clock.
    Path(name).write_text(files[name].replace("0.1", "0.2"))
    assert get_risk_and_reuse_count(loaded.Mine(["helper.py"])) == (0.1, 0)
    assert get_risk_and_reuse_count(project({}).Mine(["helper.py"])) == (0.2, 0)


def test_input_modified_during_the_fit_is_not_reused(project):
    fit = "Path('r.txt').write_text('0.2'); self.risk = 0.2"
    files = {"mine.py": create_source(fit), "r.txt": "0.1"}
    assert [count_reused_folds(project(files).Mine(["r.txt"])) for _ in range(2)] == [0, 0]


class UndeclaredCox(Cox):
    pass


class InheritedDeclaration(ConstantRiskModel):
    pass


class CustomFitter(WeibullAFTFitter):
    pass


class ConfigurableDeclaration(ConstantRiskModel):
    def get_input_files(self):
        return self.setting


def create_notebook_model():
    cell = {"__name__": "notebook"}
    exec(create_source("self.risk = 0.1"), cell)
    return cell["Mine"]()


@pytest.mark.parametrize(
    ("create_model", "reason"),
    [
        (UndeclaredCox, "UndeclaredCox does not declare.*get_input_files"),
        (InheritedDeclaration, "InheritedDeclaration does not declare"),
        (lambda: Stacked({"a": Cox(), "b": UndeclaredCox()}), "UndeclaredCox does not declare"),
        (lambda: Lifelines(CustomFitter()), "Lifelines holds .*CustomFitter"),
        (lambda: ConstantRiskModel(threading.Lock()), "holds a lock"),
        (lambda: ConstantRiskModel(lambda: 0.1), "not a top-level function"),
        (lambda: ConfigurableDeclaration(None), "returned None"),
        (lambda: ConfigurableDeclaration("r.txt"), "not a list of paths"),
        (lambda: ConfigurableDeclaration(["absent.txt"]), "absent.txt"),
        (create_notebook_model, "Mine has no source file"),
    ],
)
def test_uncacheable_model_raises_with_the_reason(create_model, reason):
    with pytest.raises(UncacheableError, match=reason):
        keys.compute_model_key(create_model())


def test_an_undeclared_model_runs_beside_cached_ones():
    for _ in range(2):
        models = {"m": InheritedDeclaration(), "other": ConstantRiskModel()}
        results = evaluate(COHORT, models, STUDY, cache="cache")
    assert (results.work["m"].reused, results.work["other"].reused) == (0, 2)
    assert "define get_input_files(self)" in results.work["m"].uncacheable_reason
    assert results.metrics["value"].notna().all()


@pytest.mark.parametrize("name", sorted({*NAMES, "oracle"} - {"external", "saved"}))
def test_built_in_models_have_a_repeatable_key(name):
    first, second = (instantiate(load_model_settings(name), _convert_="all") for _ in range(2))
    assert keys.compute_model_key(first) == keys.compute_model_key(second)


def test_a_saved_fit_declares_its_files():
    directory = Path(__file__).parents[1] / "fixtures/saved_fits/format_2"
    declared = keys.compute_model_key(Saved(directory)).input_hashes
    assert {Path(name).name for name in declared} == {"fit.json", "fit.safetensors"}


def create_distinct_values():
    loop = []
    loop.append(loop)
    return [
        *(None, 0, 0.0, False, "", "0", b"0", (), [], {}, set(), loop, Path("0")),
        *([[1], 2], [[1, 2]], ("a", "b"), ("ab",), {"a": 1}, {"a": 2}, {"b": 1}, {"a", "b"}),
        *(np.zeros(2), np.zeros((2, 1)), np.zeros(2, int), np.arange(4.0)[::2], np.float32(0)),
        *(np.array([1], object), np.array(["1"], object), np.array(["1"])),
        *(pd.Series([1]), pd.Series([1], [1]), pd.Series([1], name="a"), pd.DataFrame({"a": [1]})),
        *(pd.Series(["a", None], dtype=dtype) for dtype in ("string", "category", object)),
        *(torch.zeros(2), torch.ones(2), torch.ones(2).bfloat16(), torch.nn.ReLU(), torch.relu),
        *(
            perturb_one_age,
            count_reused_folds,
            partial(max, 1),
            partial(max, 2),
            np.exp,
            np.log,
            ConstantRiskModel,
        ),
        *(
            np.random.default_rng(0),
            np.random.default_rng(1),
            ConstantRiskModel(1),
            Cox(),
            Cox(ridge=1),
        ),
    ]


def test_digests_repeat_for_equal_values_and_differ_otherwise():
    digests = [compute_digest(value) for value in create_distinct_values()]
    assert digests == [compute_digest(value) for value in create_distinct_values()]
    assert len(set(digests)) == len(digests)
