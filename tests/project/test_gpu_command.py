"""`python -m tests.gpu` builds its models without Hydra, so they must match the YAML files."""

from inspect import signature

import pytest
from hydra import compose, initialize_config_module

from tests.built_in import instantiate_built_in
from tests.gpu.compare_devices import build_fig5_models
from tests.toy_models import ALL_PROTOCOLS


def test_gpu_benchmark_has_fig5_models_and_protocols():
    with initialize_config_module("riskbench.conf", version_base=None):
        config = compose("config", ["experiment=fig5"])
    assert list(build_fig5_models()) == list(config.models)
    assert [protocol.name for protocol in ALL_PROTOCOLS] == list(config.protocols)


@pytest.mark.parametrize("name", build_fig5_models())
def test_gpu_benchmark_models_have_configured_settings(name):
    def get_settings(model):
        names = set(signature(type(model)).parameters) & set(vars(model))
        values = {key: getattr(model, key) for key in names}
        return {key: list(v) if isinstance(v, tuple) else v for key, v in values.items()}

    actual = get_settings(build_fig5_models()[name])
    assert actual
    assert actual == get_settings(instantiate_built_in(name))
