"""Absolute risks from a fitted network, with death competing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from riskbench import Endpoint, Floats, History, SavedState, Window
from riskbench.models.torch_tools.tensors import as_tensor
from riskbench.models.torch_tools.workers import open_thread_pool
from riskbench.models.transformer.inputs import InputEncoder, Landmarks
from riskbench.models.transformer.layers import ParameterFactory
from riskbench.models.transformer.network import RISK_INTERVALS, Network, NetworkShape, TimeRanges

#: A batch has about this many hazards, one per person, time step and cause.
BATCH_HAZARD_COUNT, MAX_BATCH_SIZE = 500_000, 2048
#: Hazards change yearly up to this many years after the cut-off, and are constant after it.
MAX_STEP_YEARS = 120


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted network with its encoder.

    Attributes:
        encoder: Encodes a history.
        network: Gives the hazards.
        endpoints: The causes other than death.
        endpoints_with_cases: The names of those with training cases. The others' risks are NaN.
        has_competing_death: False gives the risk in the absence of death.
    """

    encoder: InputEncoder
    network: Network
    endpoints: tuple[Endpoint, ...]
    endpoints_with_cases: tuple[str, ...]
    has_competing_death: bool

    def to_state(self) -> SavedState:
        """Return the fields as values that `Saveable.export_state` may hold."""
        network = {
            "shape": self.network.shape._asdict(),
            "ranges": self.network.ranges._asdict(),
            "arrays": {key: item.cpu().numpy() for key, item in self.network.state_dict().items()},
        }
        return vars(self) | {"encoder": vars(self.encoder), "network": network}

    @classmethod
    def from_state(cls, state: SavedState, device: torch.device) -> Self:
        """Invert `to_state`, with the network on `device`."""
        saved = state["network"]
        shape, ranges = NetworkShape(**saved["shape"]), TimeRanges(**saved["ranges"])
        network = Network(shape, ranges, ParameterFactory(0, device), np.zeros(shape.code_count))
        network.load_state_dict(
            {key: as_tensor(item, device) for key, item in saved["arrays"].items()}
        )
        restored: SavedState = {"encoder": InputEncoder(**state["encoder"]), "network": network}
        return cls(**state | restored)

    def predict_risks(
        self, history: History, windows: Sequence[Window], optimism: Floats | None = None
    ) -> Floats:
        """Return uncalibrated risks, shape (people, endpoints, windows).

        Args:
            history: The people at their cut-off, with no `start_age` missing.
            windows: Intervals in years after the cut-off.
            optimism: Is subtracted from the log hazards, shape (people, causes).
        """
        network, device = self.network, self.network.log_rates.device
        timelines = self.encoder.encode_timelines(history)
        measurements = self.encoder.measurements(history)
        edges = _list_step_edges(max(window.stop for window in windows))
        midpoints = (edges[:-1] + edges[1:]) / 2
        years = as_tensor(midpoints[None], device)
        starts = [interval.start for interval in RISK_INTERVALS]
        interval = torch.as_tensor(np.searchsorted(starts, midpoints) - 1, device=device)
        edges[-1] = np.inf
        durations = as_tensor(
            np.array([np.diff(edges.clip(*window)) for window in windows]), device
        )
        risks = np.empty((len(windows), len(self.endpoints), len(history)), np.float32)

        @torch.no_grad()
        def fill_batch(people: slice) -> None:
            person = np.arange(people.start, people.stop)
            # A history that ends before recruitment still has the covariates of recruitment.
            offset = np.full(len(person), max(history.offset, 0))
            landmarks = Landmarks(person, history.age[people], offset, measurements[people])
            inputs = self.encoder.build_inputs(timelines, landmarks, device)
            log_hazards = network.compute_log_hazards(inputs, network(inputs), years, interval)
            if optimism is not None:
                log_hazards -= as_tensor(optimism[people, None], device)
            hazards = log_hazards.exp_().permute(1, 2, 0).contiguous()
            event = hazards[:, :-1]
            total = event + hazards[:, -1:] if self.has_competing_death else event
            risks[:, :, people] = integrate_hazards(event, total, durations).cpu().numpy()

        batch_size = BATCH_HAZARD_COUNT // (len(midpoints) * network.shape.cause_count)
        batches = timelines.split_batches(min(max(batch_size, 1), MAX_BATCH_SIZE))
        with open_thread_pool(len(batches)) as parallel_map:
            list(parallel_map(fill_batch, batches))
        for index, endpoint in enumerate(self.endpoints):
            has_cases = endpoint.name in self.endpoints_with_cases
            risks[:, index] *= endpoint.match_sex(history.people) if has_cases else np.nan
        return risks.T


def integrate_hazards(event: Tensor, total: Tensor, durations: Tensor) -> Tensor:
    """Return the cumulative incidence (windows, endpoints, people), exactly.

    Args:
        event: The endpoints' hazards, constant within a step; shape (steps, endpoints, people).
        total: The same plus the competing hazard.
        durations: The years of each window within each step, shape (windows, steps).
    """
    event_fraction, risks = event / total.clamp(min=1e-30), []
    for duration in durations:
        increments = total * -duration[:, None, None]
        log_survival = increments.cumsum(0).roll(1, 0)
        log_survival[0] = 0
        risks.append(-(log_survival.exp_() * increments.expm1_() * event_fraction).sum(0))
    return torch.stack(risks).clamp_(0, 1)


def _list_step_edges(stop: float) -> Floats:
    """Return the edges of the time steps that cover `stop` years. They do not depend on it."""
    years = np.arange(1, min(max(np.ceil(stop), 1), MAX_STEP_YEARS) + 1)
    return np.concatenate([RISK_INTERVALS[0], years])
