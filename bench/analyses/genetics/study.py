"""The inputs that all genetic steps share: settings, phenotypes, covariates and workspace."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from riskbench.analyses.choices import Cases, find_assigned_signature
from riskbench.analyses.genetics.genotypes import GenotypeFile, make_absolute, match_people
from riskbench.analyses.genetics.settings import Genetics
from riskbench.analyses.genetics.traits import (
    AGE_COLUMN,
    Traits,
    build_case_status,
    build_covariates,
)
from riskbench.analyses.genetics.workspace import Workspace
from riskbench.analyses.names import Names, rank_assigned_diseases
from riskbench.analyses.parameters import list_polygenic_scores
from riskbench.core.arrays import Floats, Ints
from riskbench.core.errors import UserError, format_names
from riskbench.data.cohort import Cohort
from riskbench.modeling.signatures import Signatures


class EngineInputs(NamedTuple):
    """Workspace-relative paths of an engine's inputs. `covariates` is None if all are constant."""

    people: Path
    phenotypes: Path
    covariates: Path | None


@dataclass(frozen=True, eq=False)
class GeneticStudy:
    """A genetic study of the signatures of one fit.

    Attributes:
        settings: Genotype files, thresholds and engines.
        cohort: The people.
        signatures: The fitted signatures.
        names: Signature and disease names.
        aex: Phenotypes in cohort order, shape (person_count, signature_count).
        directory: The private workspace, unless `settings.folder` is set.
        notify: Receives status messages.

    Raises:
        UserError: `aex` has the wrong shape, or the fit used polygenic scores without `allow_prs`.
    """

    settings: Genetics
    cohort: Cohort
    signatures: Signatures
    names: Names
    aex: Floats
    directory: str | Path
    notify: Callable[[str], None] = lambda message: None

    def __post_init__(self) -> None:
        if self.aex.shape != (shape := (len(self.cohort), len(self.names.signatures))):
            raise UserError(f"AEX must be people x signatures, {shape}, not {self.aex.shape}.")
        if (scores := list_polygenic_scores(self.signatures)) and not self.settings.allow_prs:
            raise UserError(
                f"The fit used {format_names(scores, 3)}, which puts genotypes into the phenotype "
                "and makes a GWAS circular. Fit without PRS, or set genetics.allow_prs=true."
            )

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(make_absolute(self.settings.folder or self.directory), self.notify)

    @cached_property
    def covariates(self) -> pd.DataFrame:
        return build_covariates(self.cohort, self.settings.covariates)

    @cached_property
    def signature_indices(self) -> list[int]:
        """Indices of the signatures that `settings.signatures` selects."""
        if self.settings.signatures is None:
            return list(range(len(self.names.signatures)))
        setting = "genetics.signatures"
        cases = [Cases.of(disease, self.cohort, setting) for disease in self.settings.signatures]
        return sorted(
            {
                find_assigned_signature(disease_cases, self.signatures, setting)
                for disease_cases in cases
            }
        )

    @cached_property
    def signature_traits(self) -> Traits:
        names = {f"signature_{k + 1}": self.names.signatures[k] for k in self.signature_indices}
        return Traits(
            pd.DataFrame(self.aex[:, self.signature_indices], columns=list(names)), names, False
        )

    def build_disease_traits(self, diseases: Mapping[str, Ints], people: pd.DataFrame) -> Traits:
        """Build binary traits from `diseases`, which maps names to the cohort rows of cases.

        Diseases with fewer than `min_cases` cases or controls among `people` are omitted.
        """
        values, names = {}, {}
        for number, (name, rows) in enumerate(diseases.items(), 1):
            status = build_case_status(self.cohort, rows)
            sample_status = status[people.index]
            if (
                min((sample_status == 0).sum(), (sample_status == 1).sum())
                >= self.settings.min_cases
            ):
                values[f"disease_{number}"], names[f"disease_{number}"] = status, name
        return Traits(pd.DataFrame(values), names, True)

    def find_disease_cases(self, signature: str) -> dict[str, Ints]:
        """Map each disease assigned to `signature`, in rank order, to its cases' cohort rows."""
        codes = rank_assigned_diseases(self.signatures, self.names.signatures.index(signature))
        diagnoses = self.cohort.diagnoses.select(codes)
        return {
            self.names.diseases[code]: diagnoses.person[diagnoses.kind == k]
            for k, code in enumerate(codes)
        }

    def select_samples(self, files: Sequence[GenotypeFile]) -> pd.DataFrame:
        """Return `FID` and `IID` of the eligible people in `files`, indexed by cohort row.

        They are sorted by IID, so that the engines' inputs do not depend on the cohort's row order.
        """
        ids = self.settings.select_eligible_ids(self.cohort, self.covariates)
        return match_people(ids, files).sort_values("IID")

    def write_inputs(
        self, traits: Traits, people: pd.DataFrame, *, with_age: bool = True
    ) -> EngineInputs:
        """Write the sample, phenotype and covariate files of `people`; omit constant covariates."""
        covariates = self.covariates.loc[people.index].drop(
            columns=[] if with_age else AGE_COLUMN, errors="ignore"
        )
        covariates = covariates.loc[:, covariates.min() < covariates.max()]
        write = self.workspace.write_table
        return EngineInputs(
            write("people.tsv", people),
            write("phenotypes.tsv", people.join(traits.values)),
            write("covariates.tsv", people.join(covariates)) if len(covariates.columns) else None,
        )
