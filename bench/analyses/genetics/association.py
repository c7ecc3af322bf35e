"""Genome-wide association study (GWAS) of each trait."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from riskbench.analyses.genetics import plink, regenie
from riskbench.analyses.genetics.results import read_results
from riskbench.analyses.genetics.study import GeneticStudy
from riskbench.analyses.genetics.traits import Traits
from riskbench.analyses.genetics.workspace import EngineStep
from riskbench.core.errors import UserError


@dataclass(frozen=True, eq=False)
class Gwas:
    """A planned GWAS of `traits`, with one of `steps` per tested file. Iterate to run it."""

    study: GeneticStudy
    traits: Traits
    steps: list[EngineStep]

    def __iter__(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Run the unfinished steps, then yield each trait's name and results, one at a time."""
        settings = self.study.settings
        find_result = plink.find_result if settings.engine == "plink2" else regenie.find_result
        self.study.workspace.run_steps(self.steps)
        for key, name in self.traits.names.items():
            paths = [find_result(self.study, step, key) for step in self.steps]
            if settings.engine == "regenie":
                results = regenie.read_gwas_results(self.study, paths)
            else:
                results = read_results(paths, settings.min_maf)
            yield name, _require_tested_variants(results, name, paths[0])


def gwas(study: GeneticStudy, traits: Traits | None = None) -> Gwas:
    """Write the inputs of a GWAS of `traits`, by default the signatures' AEX, and plan its
    steps.
    """
    traits, files = traits or study.signature_traits, study.settings.require_files("genotypes")
    if not traits.names:
        return Gwas(study, traits, [])
    if study.settings.engine == "regenie":
        return Gwas(study, traits, regenie.plan_gwas_steps(study, traits))
    inputs = study.write_inputs(traits, study.select_samples(files))
    return Gwas(
        study, traits, [plink.plan_gwas_step(study, file, inputs, traits.binary) for file in files]
    )


def _require_tested_variants(results: pd.DataFrame, trait: str, path: Path) -> pd.DataFrame:
    """Return `results`, or raise if empty, so that a run with no tests is not taken as null."""
    if results.empty:
        raise UserError(
            f"The GWAS of {trait} has no variant with a P-value and a MAF of at least "
            f"genetics.min_maf. Check the error codes in the last column of {path}."
        )
    return results
