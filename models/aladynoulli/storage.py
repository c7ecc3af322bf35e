"""The saved state of either estimator, which holds no person-level data."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor

from riskbench import TIME_TOLERANCE, Cohort, Context, Endpoint, SavedState
from riskbench.models.aladynoulli.age_grid import AgeGrid
from riskbench.models.aladynoulli.layout import ModelLayout

#: Of the state. Versions 1 to 3 were migrated from saved fits of those formats.
STATE_VERSION = 4


@dataclass(frozen=True, eq=False)
class FitDescription:
    """The metadata of a fit, for either estimator.

    Attributes:
        layout: The model's dimensions.
        endpoints: The endpoints, in the order of the predictions.
        death: `compete` or `censor`.
        seed: The run's seed.
        sexes: The sexes in the training set.
        follow_up: Maximum follow-up after recruitment, rounded up to whole years.
    """

    layout: ModelLayout
    endpoints: tuple[Endpoint, ...]
    death: str
    seed: int
    sexes: Sequence[str]
    follow_up: int

    @classmethod
    def from_cohort(cls, layout: ModelLayout, train: Cohort, context: Context) -> Self:
        """Describe a fit to `train` under `context`."""
        follow_up = (train.column("end_age") - train.column("recruitment_age")).max()
        sexes, years = sorted(train.people["sex"].unique()), math.ceil(follow_up - TIME_TOLERANCE)
        return cls(layout, train.endpoints, context.death, context.seed, sexes, years)


@dataclass(frozen=True, eq=False)
class StoredFit:
    """An estimator's state.

    Attributes:
        description: The fit's metadata.
        tensors: The population's `state_dict`.
        details: Estimator-specific values, of the types that a `SavedState` allows.
        format_version: The version that it was read from.
    """

    description: FitDescription
    tensors: dict[str, Tensor]
    details: dict[str, Any]
    format_version: int = STATE_VERSION

    def to_state(self) -> SavedState:
        """Return the state to save."""
        fields, layout = dict(vars(self.description)), self.description.layout
        del fields["layout"]
        return {
            "format_version": self.format_version,
            **fields,
            **vars(layout),
            "bands": asdict(layout.bands),
            "details": self.details,
            "tensors": {name: tensor.cpu().numpy() for name, tensor in self.tensors.items()},
        }

    @classmethod
    def from_state(cls, state: SavedState) -> Self:
        """Invert `to_state`."""
        layout = ModelLayout(
            diseases=tuple(state["diseases"]),
            signatures=state["signatures"],
            bands=AgeGrid(**state["bands"]),
            covariates=state["covariates"],
        )
        description = FitDescription(
            layout, *(state[key] for key in ("endpoints", "death", "seed", "sexes", "follow_up"))
        )
        tensors = {name: torch.from_numpy(array) for name, array in state["tensors"].items()}
        return cls(description, tensors, state["details"], state["format_version"])
