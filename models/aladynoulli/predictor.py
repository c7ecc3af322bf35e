"""Prediction by the default estimator: infer each person's posterior, then average risk over it.

For posterior draw m, the hazard of cause c is Σ_k θ_ikt^(m) H_kct, times the direct effects' hazard
ratio. `forecast` integrates it to an absolute risk.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from riskbench import Floats, History, Ints, Window
from riskbench.models.aladynoulli.direct_effects import DirectFeatures, HazardMultiplier
from riskbench.models.aladynoulli.forecast import Forecast, find_band_span
from riskbench.models.aladynoulli.layout import ModelLayout
from riskbench.models.aladynoulli.population import Population
from riskbench.models.aladynoulli.posterior import generate_fixed_draws, infer_posterior
from riskbench.models.aladynoulli.rate_likelihood import RateLikelihood
from riskbench.models.aladynoulli.records import RiskRecords
from riskbench.models.aladynoulli.tile import Tile
from riskbench.models.torch_tools.tensors import as_tensor
from riskbench.models.torch_tools.workers import open_thread_pool

Result = TypeVar("Result")

# People times causes in a tile. On a CPU, a tile should fit the cache.
TILE_CELLS = {"cpu": 80_000, "cuda": 1_000_000}
MIN_TILE_SIZE, MAX_TILE_SIZE = 256, {"cpu": 2750, "cuda": 35_000}


class DrawCounts(NamedTuple):
    """Numbers of draws for the posterior's `inference` (one per step) and for averaging `risk`.

    A saved fit stores them, since its direct effects and recalibration were fitted with them.
    """

    inference: int = 6
    risk: int = 6


class TileForecast(NamedTuple):
    """A tile's row indices in a History (`people`), direct-effect `features` and hazards."""

    people: Ints
    features: DirectFeatures
    forecast: Forecast


class Predictor:
    """Predicts risks from fitted population parameters.

    All people share the same draws, so a risk is reproducible and independent of other people.

    Args:
        layout: The model's dimensions.
        population: The fitted parameters.
        competing: Whether death is a competing risk, rather than censoring.
        seed: Seed of the fixed draws.
        draw_counts: Numbers of draws.
    """

    @torch.no_grad()
    def __init__(
        self,
        layout: ModelLayout,
        population: Population,
        competing: bool,
        seed: int,
        draw_counts: DrawCounts,
    ) -> None:
        self.layout, self.population, self._competing = layout, population, competing
        self.draw_counts = draw_counts
        self._curves, self._disease_hazards = population.loadings(), population.diseases()
        self._cause_hazards = torch.cat(
            [population.endpoints(), self._disease_hazards[:, :, -1:]], dim=2
        )
        self._prevalence_offset = population.backlog.cpu().numpy()
        self._allowed = population.allowed
        self._inference_draws = generate_fixed_draws(self._curves, draw_counts.inference, seed)
        self._risk_draws = generate_fixed_draws(self._curves, draw_counts.risk, seed + 1)

    def predict_risks(
        self, history: History, windows: Sequence[Window], optimism: Floats | None = None
    ) -> Floats:
        """Return risks of shape (people, endpoints, windows), before recalibration.

        `optimism`, which broadcasts to (people, causes), is subtracted from the log hazard ratios.
        """
        # People are contiguous in memory, since callers read one window and endpoint at a time.
        risks = np.empty((len(windows), self._cause_hazards.shape[2] - 1, len(history)), np.float32)

        def store_risks(tile: TileForecast) -> None:
            ages = history.age[tile.people]
            multiplier: HazardMultiplier = self.population.direct(tile.features, ages)
            if optimism is not None:
                multiplier.persistent.sub_(
                    as_tensor(optimism[tile.people].T, self._inference_draws.device)
                )
            tile_risks = tile.forecast.compute_risks(windows, multiplier, self._competing)
            risks[:, :, tile.people] = tile_risks.cpu().numpy()

        inputs = self.population.direct.terms.encode_inputs(history)
        self.map_tiles(history, inputs, windows, store_risks)
        return risks.T

    def map_tiles(
        self,
        history: History,
        inputs: Floats,
        windows: Sequence[Window],
        function: Callable[[TileForecast], Result],
    ) -> list[Result]:
        """Return the result of `function` on each tile's forecast, which covers all `windows`.

        `inputs` are from `DirectTerms.encode_inputs`.
        """
        bands, device = self.layout.bands, self._inference_draws.device
        start_ages = history.people["start_age"].to_numpy(float)
        covariate_count = len(self.layout.covariates.terms)

        def process_tile(tile: tuple[Ints, RiskRecords]) -> Result:
            people, records = tile
            ages, tile_inputs = history.age[people], inputs[people]
            # No History has a death, which is the last row.
            diagnoses = replace(records.events, names=self.layout.diseases)
            span = find_band_span(bands, ages, windows)
            theta = self._sample_theta(records, tile_inputs[:, :covariate_count], span)
            rates = self._cause_hazards[records.sex[0], span] @ theta.flatten(2)
            forecast = Forecast(rates.unflatten(2, theta.shape[2:]), ages, bands, span)
            features = self.population.direct.build_features(
                diagnoses,
                tile_inputs,
                ages,
                start_ages[people],
                bool(records.sex[0]),
                history.offset,
            )
            return function(TileForecast(people, features, forecast))

        died = np.zeros(len(history), dtype=bool)
        records = self.layout.build_records(history, history.age, died).filter_by_sex(self._allowed)
        tile_size = TILE_CELLS[device.type] // self._cause_hazards.shape[2]
        tiles = records.split_tiles(np.clip(tile_size, MIN_TILE_SIZE, MAX_TILE_SIZE[device.type]))
        with open_thread_pool(len(tiles)) as parallel_map:
            return list(parallel_map(process_tile, tiles))

    def compute_mean_theta(self, records: RiskRecords, covariates: Floats) -> Tensor:
        """Return the posterior mean of θ (bands, people, signatures), for people of one sex."""
        return self._sample_theta(records, covariates, slice(0, self.layout.bands.count)).mean(2).mT

    def _sample_theta(self, records: RiskRecords, covariates: Floats, span: slice) -> Tensor:
        """Return posterior draws of θ, of shape (span, signatures, draws, people)."""
        device = self._inference_draws.device
        tile = Tile.from_records(records, self.layout.bands, device, self._prevalence_offset)
        intercept = self._curves.compute_intercept(as_tensor(covariates, device))
        hazards = self._disease_hazards[tile.sex, tile.span]
        prevalence_offset = self.population.backlog[tile.span]
        likelihood = RateLikelihood(tile, hazards, prevalence_offset)
        posterior = infer_posterior(
            self._curves.select_bands(tile.span), likelihood, intercept, self._inference_draws
        )
        sd = posterior.precision.rsqrt_()
        return self._curves.select_bands(span).sample_theta(
            intercept, posterior.mean, sd, self._risk_draws
        )
