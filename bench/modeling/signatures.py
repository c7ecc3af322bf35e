"""The interface through which the analyses read a fitted signature model."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from riskbench.core.arrays import Floats, Ints
from riskbench.data.cohort import Cohort
from riskbench.modeling.model import RiskModel


@dataclass(frozen=True, eq=False)
class Signatures:
    """The population parameters of a fit. The last signature is the healthy one.

    Attributes:
        diseases: The disease codes.
        ages: The midpoint of each year of age on the fit's grid, shape (age_count,).
        psi: Disease-signature associations ψ, shape (disease_count, signature_count).
        phi: Log-odds φ, shape (age_count, disease_count, signature_count).
        hazards: The yearly hazard of a person with a loading of 1 on the signature, averaged over
            the sexes at risk of the disease. It has the shape of `phi`.
        covariates: The names of the covariate terms.
        gamma: Covariate effects per standard deviation, shape (covariate_count, signature_count).
        sex_factors: Multipliers that convert `hazards` to those of females and of males, shape (2,
            disease_count). None if hazards do not differ by sex.
    """

    diseases: tuple[str, ...]
    ages: Floats
    psi: Floats
    phi: Floats
    hazards: Floats
    covariates: tuple[str, ...]
    gamma: Floats
    sex_factors: Floats | None = None

    @property
    def primary_signatures(self) -> Ints:
        """For each disease, the index of the non-healthy signature with the largest ψ."""
        return self.psi[:, :-1].argmax(1)


class Interpretable(RiskModel):
    """A model that `riskbench analyse` accepts once it is fitted."""

    @abstractmethod
    def signatures(self) -> Signatures:
        """Return the fitted population parameters."""

    @abstractmethod
    def loadings(self, cohort: Cohort) -> Iterator[tuple[Ints, Floats]]:
        """Estimate the loadings θ from complete follow-up, in chunks of a few thousand people.

        The estimates depend on the outcomes, so they must never be used for prediction.

        Yields:
            A chunk's row indices in `cohort`, in unspecified order, and its θ, with shape
                (chunk_size, age_count, signature_count).
        """
