"""The transformer's layers, targets and risk integral, against dense or closed-form answers."""

import numpy as np
import pytest
import torch
from scipy.integrate import quad
from torch.nn import functional

from riskbench import Window
from riskbench.cohorts.simulated import simulate
from riskbench.models.transformer import Transformer
from riskbench.models.transformer.batches import AUXILIARY_YEARS, Shard
from riskbench.models.transformer.inputs import Landmarks, Timelines
from riskbench.models.transformer.layers import (
    ATTENTION_WINDOW,
    CausalBlock,
    ParameterFactory,
    build_attention_bias,
    normalize_rows,
)
from riskbench.models.transformer.likelihood import Likelihood
from riskbench.models.transformer.risk import integrate_hazards
from tests.models.known_hazards import fit_model

CPU = torch.device("cpu")


def randomize_parameters(module):
    """Give every branch an effect, which a short fit does not."""
    generator = torch.Generator().manual_seed(0)
    for parameter in module.requires_grad_(False).parameters():
        parameter.normal_(0, 0.15, generator=generator)


@pytest.fixture(scope="module")
def cohort():
    return simulate(150, seed=3).select_training_set(np.arange(150))


@pytest.fixture(scope="module")
def predictor(cohort):
    model = Transformer(measurements="*", min_cases=1, width=8, layers=2, max_epochs=1)
    randomize_parameters(fit_model(model, cohort, windows=()).predictor.network)
    return model.predictor


def test_blocked_attention_equals_dense_masked_attention():
    person = torch.tensor([1, 2, 3, 4]).repeat_interleave(torch.tensor([3, 50, 1, 17]))
    tokens = torch.randn(len(person), 8, generator=torch.Generator().manual_seed(1))
    block = CausalBlock(ParameterFactory(0, CPU), 8, 2)
    randomize_parameters(block)
    distance = torch.arange(len(person))[:, None] - torch.arange(len(person))
    mask = (person[:, None] == person) & (distance >= 0) & (distance <= ATTENTION_WINDOW)
    projected = normalize_rows(tokens) @ torch.cat([block.query, block.key_value], 1)
    heads = projected.view(-1, 3, 2, 4).permute(1, 2, 0, 3)
    attended = functional.scaled_dot_product_attention(*heads, attn_mask=mask)
    expected = tokens + attended.transpose(0, 1).flatten(1) @ block.writer
    expected += block.feed_forward(normalize_rows(expected))
    torch.testing.assert_close(block(tokens, build_attention_bias(person)), expected)


def test_training_landmark_sees_only_the_history_at_its_cutoff(cohort, predictor):
    """Training encodes whole timelines, and prediction a truncated `History`."""
    encoder, network = predictor.encoder, predictor.network
    (batch,) = Shard(cohort, encoder, 1000).iter_batches(4, 1, CPU)
    rows = np.flatnonzero(batch.inputs.offset == 5)
    history = cohort.history(5).take(batch.person[rows])
    person = np.arange(len(rows))
    landmarks = Landmarks(person, history.age, 5 + 0 * person, encoder.measurements(history))
    inputs = encoder.build_inputs(encoder.encode_timelines(history), landmarks, CPU)
    training, prediction = (
        network.compute_log_hazards(item, network(item), torch.ones(1, 1), slice(1))
        for item in (batch.inputs, inputs)
    )
    assert len(rows) > 100
    torch.testing.assert_close(training[rows], prediction, atol=1e-4, rtol=1e-4)


def test_code_gradient_equals_that_of_the_dense_likelihood(cohort, predictor):
    encoder, network = predictor.encoder, predictor.network
    (batch,) = Shard(cohort, encoder, 1000).iter_batches(7, 0, CPU)
    log_hazards, gradient = Likelihood(CPU).compute_code_gradient(
        network, batch, network(batch.inputs)
    )
    age = (cohort.column("recruitment_age")[batch.person] + batch.inputs.offset.numpy())[:, None]
    onset = np.column_stack([cohort.diagnoses.ages_at(code) for code in encoder.codes])[
        batch.person
    ]
    stop = np.minimum(cohort.column("end_age")[batch.person, None], age + AUXILIARY_YEARS)
    expected_cases = log_hazards.exp().numpy() * (np.minimum(onset, stop) - age).clip(0)
    expected = (expected_cases - ((onset > age + 1e-6) & (onset <= stop))) / AUXILIARY_YEARS
    np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=1e-6)


def test_cumulative_incidence_equals_the_numerical_integral():
    event, death, edges = np.array([0.3, 0.05, 0.1]), np.array([0.02, 0.4, 0.2]), [0, 1, 2, np.inf]
    window = Window(0.5, 4.2)

    def compute_density(time):
        log_survival = -(event + death) @ np.diff(np.clip(edges, window.start, time))
        return event[min(int(time), 2)] * np.exp(log_survival)

    hazards = (torch.tensor(rates)[:, None, None] for rates in (event, event + death))
    risk = integrate_hazards(*hazards, torch.tensor(np.diff(np.clip(edges, *window)))[None])
    assert risk.item() == pytest.approx(quad(compute_density, *window, points=[1, 2])[0])


def test_long_history_gets_a_batch_of_its_own_size():
    starts = np.cumsum([0, *[2] * 100, 20_000, 20_000, *[2] * 100])
    batches = Timelines(None, None, starts, *[None] * 4).split_batches(128)
    assert [row for batch in batches for row in range(batch.start, batch.stop)] == [*range(202)]
    assert max(starts[batch.stop] - starts[batch.start] for batch in batches) < 21_000
