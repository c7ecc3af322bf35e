"""The base class of both estimators: interpretation, saving and extrapolation warnings."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from riskbench import (
    TIME_TOLERANCE,
    Bools,
    Coefficients,
    Cohort,
    Context,
    Endpoint,
    Floats,
    History,
    Interpretable,
    Ints,
    Note,
    Query,
    RecordStart,
    Saveable,
    SavedState,
    Signatures,
)
from riskbench.models.aladynoulli.layout import EstimatorSettings, ModelLayout
from riskbench.models.aladynoulli.records import RiskRecords
from riskbench.models.aladynoulli.storage import FitDescription, StoredFit
from riskbench.models.aladynoulli.tile import TILE_SIZE
from riskbench.models.torch_tools.tensors import as_tensor
from riskbench.models.torch_tools.workers import open_thread_pool

TILES_PER_CHUNK = 16


class Estimator(Saveable, Interpretable):
    """An ALADYNOULLI estimator.

    Attributes:
        settings: The settings that both estimators accept.
        description: The fit's dimensions and provenance, set by `fit` or `from_stored`.
        population: The population parameters, whose `state_dict` is saved.
    """

    settings: EstimatorSettings
    description: FitDescription
    population: nn.Module
    #: Completes a missing `start_age`. None in a saved fit of format 1 or 2, which stored none.
    record_start: RecordStart | None = None
    _legacy_start = RecordStart()

    @property
    def layout(self) -> ModelLayout:
        """The fit's diseases, signature count, age grid and covariates."""
        return self.description.layout

    @property
    @abstractmethod
    def psi(self) -> Tensor:
        """ψ, of shape (diseases, signatures)."""

    def check(self, layout: Cohort) -> None:
        self.settings.validate_columns(layout)

    @torch.no_grad()
    def signatures(self) -> Signatures:
        """Return ψ, φ, Γ and the hazards averaged over the sexes at risk, by year of age."""
        phi, hazards_by_sex, gamma = self._get_parameters()
        hazards = hazards_by_sex.sum(0) / (hazards_by_sex > 0).sum(0).clamp(min=1)
        layout = self.layout

        def interpolate_years(table: Tensor) -> Floats:
            return np.tensordot(layout.bands.yearly_interpolation, _to_array(table), axes=1)

        return Signatures(
            diseases=layout.diseases,
            ages=layout.bands.year_midpoints,
            psi=_to_array(self.psi),
            phi=interpolate_years(phi),
            hazards=interpolate_years(hazards),
            covariates=tuple(layout.covariates.names),
            gamma=_to_array(gamma),
            sex_factors=_to_array(
                hazards_by_sex.sum((1, 3)) / hazards.sum((0, 2)).clamp(min=1e-30)
            ),
        )

    @torch.no_grad()
    def get_coefficients(self) -> list[Coefficients]:
        """Return Γ: each covariate's effect on each signature's λ, per unit of the covariate."""
        covariates = self.layout.covariates
        effects = _to_array(self._get_parameters()[2]).T / covariates.scale
        return [
            Coefficients("", f"signature_{index}", covariates.names, values, scale="weight")
            for index, values in enumerate(effects)
        ]

    def loadings(self, cohort: Cohort) -> Iterator[tuple[Ints, Floats]]:
        """Yield row indices of `cohort`, and θ (people, years, signatures) from all follow-up."""
        layout, device = self.layout, self.psi.device
        cohort = cohort.fill_start_ages(self.record_start or self._legacy_start)
        covariates = layout.covariates(cohort.people)
        interpolation = layout.bands.yearly_interpolation
        stop = np.minimum(cohort.column("end_age"), layout.bands.end_age)
        tiles = self._build_records(cohort, stop).split_tiles(TILE_SIZE[device.type])
        infer_theta = self._make_theta_function()

        def compute_yearly_theta(tile: tuple[Ints, RiskRecords]) -> Floats:
            theta = infer_theta(tile[1], covariates[tile[0]]).float().transpose(0, 1)
            return (as_tensor(interpolation, device) @ theta).cpu().numpy()

        for first in range(0, len(tiles), TILES_PER_CHUNK):
            chunk = tiles[first : first + TILES_PER_CHUNK]
            with open_thread_pool(len(chunk)) as parallel_map:
                theta = np.concatenate(list(parallel_map(compute_yearly_theta, chunk)))
            yield np.concatenate([people for people, _ in chunk]), theta

    def remarks(self, endpoint: Endpoint, query: Query) -> str | None:
        is_extrapolated = (
            query.cutoff + query.window.stop > self.description.follow_up + TIME_TOLERANCE
        )
        return (
            "extrapolated beyond the maximum follow-up in the training set"
            if is_extrapolated
            else None
        )

    def shortfalls(self, history: History) -> Mapping[str, Bools]:
        bands, people = self.layout.bands, history.people
        is_outside_grid = (history.age < bands.first) | (history.age > bands.end_age)
        return {
            "has an age outside the development range; hazard extrapolated": is_outside_grid,
            "has no start_age; imputed by the fit's rule": people["start_age"].isna().to_numpy(),
            "is of a sex that is absent from the training set": ~np.isin(
                people["sex"], self.description.sexes
            ),
            **self.layout.covariates.describe_unknown_levels(people),
        }

    def set_legacy_start(self, everyone: History) -> None:
        """Set how a fit without a `record_start` imputes `start_age`, as its format did.

        It is the recruitment age if anyone in `everyone` has a `start_age`, and otherwise birth.
        """
        is_given = everyone.people["start_age"].notna().any()
        self._legacy_start = RecordStart(lookback=0.0 if is_given else None)

    def can_predict(self, query: Query) -> bool:
        return True

    def export_state(self) -> SavedState:
        record_start = asdict(self.record_start or self._legacy_start)
        details = self._get_details() | {"record_start": record_start}
        return StoredFit(self.description, self.population.state_dict(), details).to_state()

    @classmethod
    def import_state(cls, state: SavedState, device: str) -> Self:
        return cls.from_stored(StoredFit.from_state(state), device)

    def _restore_record_start(self, stored: StoredFit) -> None:
        if "record_start" in stored.details:
            self.record_start = RecordStart(**stored.details["record_start"])

    def _estimate_start_ages(self, train: Cohort) -> Cohort:
        """Set `record_start`, and return `train` with no `start_age` missing."""
        self.record_start = train.estimate_record_start()
        return train.fill_start_ages(self.record_start)

    def _note_omitted_follow_up(self, train: Cohort, context: Context) -> None:
        """Add a note if an endpoint's sources end before `end_age` for anyone in `train`."""
        if (train.compute_common_end_ages() < train.column("end_age")).any():
            context.note(
                Note(
                    "The signatures are fitted up to the earliest end among the endpoints' "
                    "sources, so they omit the later follow-up of the other endpoints."
                )
            )

    def _fill_start_ages(self, history: History) -> History:
        """Return `history` with no `start_age` missing."""
        record_start = self.record_start or self._legacy_start
        return replace(history, people=record_start.fill_ages(history.people, history.age))

    @classmethod
    @abstractmethod
    def from_stored(cls, stored: StoredFit, device: str, unrecorded: Collection[str] = ()) -> Self:
        """Rebuild the fitted model from `stored`, on `device`.

        Diseases that match the code patterns in `unrecorded` get a zero hazard, so that their
        absence is not evidence about θ.
        """

    @abstractmethod
    def _get_parameters(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return φ (bands, diseases, signatures), the same shape of hazards by sex, and Γ."""

    @abstractmethod
    def _build_records(self, cohort: Cohort, stop: Floats) -> RiskRecords:
        """Return the records that inference on θ uses, up to each person's age in `stop`."""

    @abstractmethod
    def _make_theta_function(self) -> Callable[[RiskRecords, Floats], Tensor]:
        """Return a function from a tile's records and covariates to θ (bands, people,
        signatures).
        """

    @abstractmethod
    def _get_details(self) -> dict[str, Any]:
        """Return the JSON values that `from_stored` needs besides the description and tensors."""


def _to_array(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()
