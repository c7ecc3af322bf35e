"""The training data and endpoints of a saved fit."""

from dataclasses import dataclass
from typing import Self

from riskbench.data.cohort import Cohort
from riskbench.data.endpoint import Endpoint
from riskbench.data.fingerprint import Fingerprint


@dataclass(frozen=True)
class TrainingProvenance:
    """The endpoints and training set of a saved fit. The fields are stored with the fit.

    Attributes:
        endpoints: The endpoints that the model was fitted for.
        phecodes: Whether the training cohort's codes were read as PheCodes.
        training_people: The fingerprint of the training set, for the overlap check.
        cohort: `CohortSource.people_digest` of the training cohort.
        marked_train: `CohortSource.train_digest` if only the people marked `train` were used, else
            "".
        icd_chapters: `CohortSource.icd_chapters`, so that new people's ICD codes are grouped alike.
        parent_phecodes: Whether the parent PheCodes of a rolled-up map were kept in the history.
    """

    endpoints: tuple[Endpoint, ...]
    phecodes: bool
    training_people: Fingerprint
    cohort: str
    marked_train: str
    icd_chapters: str = ""
    parent_phecodes: bool = False

    @classmethod
    def from_cohort(cls, train: Cohort) -> Self:
        """Describe the training cohort `train`."""
        source = train.source
        train_digest = source.train_digest if source.is_train_only else ""
        fingerprint = Fingerprint.from_people(train.people)
        return cls(
            train.endpoints,
            source.phecodes,
            fingerprint,
            source.people_digest,
            train_digest,
            source.icd_chapters,
        )
