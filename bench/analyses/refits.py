"""Fitting of model copies to the cohort, its batches and its subsamples."""

import ctypes
import platform
from copy import deepcopy
from dataclasses import dataclass, field, replace

import numpy as np

import riskbench.deployment
from riskbench.analyses.errors import MissingInputError
from riskbench.core.errors import UserError
from riskbench.core.hashing import hash_to_uniform
from riskbench.core.monitor import Monitor
from riskbench.core.notes import collect_public_texts
from riskbench.data.cohort import Cohort
from riskbench.design.splits import Batches, KFold
from riskbench.design.weights import Weights
from riskbench.evaluation.evaluator import Study
from riskbench.modeling.signatures import Interpretable


@dataclass(frozen=True, eq=False)
class Fitter:
    """Fits copies of models with each cohort's stored weights, and collects their `notes`."""

    study: Study
    monitor: Monitor
    notes: list[str]
    public_texts: dict[str, str] = field(default_factory=dict)

    def __call__(
        self, model: Interpretable, cohort: Cohort, label: str, *, ignore_split: bool = False
    ) -> Interpretable:
        """Return a copy of `model` fitted to `cohort`; a saved fit is only initialised.

        `label` names the fit in timings and notes. `ignore_split` disregards the study's split.
        """
        model, study = deepcopy(model), replace(self.study, weights=_get_cohort_weights)
        with self.monitor.measure_stage("fit", label):
            if model.learns:
                study = replace(study, split=KFold()) if ignore_split else study
                notes = riskbench.deployment.fit(model, cohort, study, self.monitor)
            else:
                notes = []
                model.check(cohort.get_layout())
                context = replace(
                    study.build_context(), baseline_history=cohort.history(), note=notes.append
                )
                model.fit(cohort.get_layout(), context)
        release_memory()
        self.notes.extend(f"{label}: {note}" for note in notes)
        self.public_texts.update(collect_public_texts(notes))
        return model

    def split_batches(
        self, cohort: Cohort, batch_size: int, max_people: int | None
    ) -> list[Cohort]:
        """Split `cohort` into at least three disjoint batches of about `batch_size` people.

        Beyond three, batches are returned only up to `max_people` in total. Relatives stay together
        if the study's split has a `group`.

        Raises:
            MissingInputError: The cohort is too small to split.
        """
        split = Batches(
            max(batch_size, len(cohort) // 1000 + 1), getattr(self.study.split, "group", None)
        )
        try:
            batch = split(cohort, self.study.seed).batch
        except UserError as error:
            raise MissingInputError("The cohort is too small to split into batches.") from error
        names = np.unique(np.asarray(batch))[
            : max(3, max_people // batch_size) if max_people else None
        ]
        return [cohort.take(np.flatnonzero(batch == name)) for name in names]

    def sample_cohort(self, cohort: Cohort, max_people: int | None) -> Cohort:
        """Return `cohort`, or a random sample of `max_people` if it is larger."""
        if max_people is None or len(cohort) <= max_people:
            return cohort
        draws = hash_to_uniform(cohort.people["id"], self.study.seed, "refit")
        return cohort.take(np.sort(np.argsort(draws)[:max_people]))


def release_memory() -> None:
    """Return freed heap memory to the OS; glibc otherwise retains about 1 GB after a large fit."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _get_cohort_weights(cohort: Cohort, seed: int) -> Weights:
    return Weights(cohort.weights)
