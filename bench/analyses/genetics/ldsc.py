"""SNP heritability by LD score regression."""

import re
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import norm

from riskbench.analyses.choices import Cases
from riskbench.analyses.genetics.association import gwas
from riskbench.analyses.genetics.results import convert_log10p_to_z
from riskbench.analyses.genetics.study import GeneticStudy
from riskbench.analyses.genetics.traits import Traits
from riskbench.analyses.genetics.workspace import STEP_DIRECTORY, EngineStep
from riskbench.core.errors import UserError, format_names

OUTPUT_PREFIX = "ldsc"
ESTIMATE_PATTERN = r" *(\S+) \( *(\S+)\)"
Z_95 = norm.ppf(0.975)


def heritability(study: GeneticStudy) -> pd.DataFrame:
    """Estimate observed-scale h² and the LDSC intercept for the signatures and selected diseases.

    Returns:
        One row per trait: `kind, trait, n, cases` and the estimates of `read_ldsc`. A disease with
            a given `prevalence` also has liability-scale h², in `liability` and `liability_se`.

    Raises:
        EngineMissing: The GWAS engine or LDSC is not installed.
    """
    settings = study.settings
    people = study.select_samples(study.settings.require_files("genotypes"))
    diseases = _select_disease_traits(study, people)
    scans = {"signature": gwas(study), "disease": gwas(study, diseases)}
    study.workspace.run_steps([step for scan in scans.values() for step in scan.steps])
    scored_variants = settings.find_ld_scores()[1].read_variant_ids()
    steps = {
        (kind, name): plan_ldsc_step(study, build_summary_statistics(results, scored_variants))
        for kind, scan in scans.items()
        for name, results in scan
    }
    study.workspace.run_steps(list(steps.values()))
    case_statuses = diseases.values.reindex(people.index).rename(columns=diseases.names)
    prevalences = {
        Cases.of(disease, study.cohort).name: value
        for disease, value in (settings.prevalences or {}).items()
    }
    rows = []
    for (kind, name), step in steps.items():
        row = {"kind": kind, "trait": name, "n": len(people), "cases": np.nan}
        estimates = read_ldsc(study.workspace.find_output(step, f"{OUTPUT_PREFIX}.log"))
        prevalence = factor = np.nan
        if kind == "disease":
            row |= {"n": case_statuses[name].count(), "cases": case_statuses[name].sum()}
            prevalence = prevalences.get(name, np.nan)
            factor = compute_liability_factor(prevalence, case_statuses[name].mean())
        scaled = {"liability": estimates["h2"] * factor, "liability_se": estimates["se"] * factor}
        rows.append({**row, **estimates, "prevalence": prevalence, **scaled})
    return pd.DataFrame(rows)


def build_summary_statistics(results: pd.DataFrame, scored_variants: pa.Array) -> pd.DataFrame:
    """Convert `results` to LDSC's input, keeping the `scored_variants` that have unique ids."""
    matched = results[np.asarray(pc.is_in(pa.array(results["variant"]), scored_variants))]
    if matched.empty:
        raise UserError(
            f"No variant of the GWAS, such as {format_names(results['variant'][:1])!r}, has an LD "
            "score. Name the variants as the LD scores do, such as "
            f"{scored_variants[0].as_py()!r}."
        )
    matched = matched[~matched["variant"].duplicated(keep=False)]
    return pd.DataFrame(
        {
            "SNP": matched["variant"],
            "A1": matched["effect_allele"],
            "A2": matched["other_allele"],
            "Z": np.copysign(
                convert_log10p_to_z(matched["log10p"].to_numpy()), matched["beta"]
            ).round(4),
            "N": matched["n"],
        }
    )


def plan_ldsc_step(study: GeneticStudy, statistics: pd.DataFrame) -> EngineStep:
    """Write the summary `statistics` to the workspace, and plan `ldsc.py --h2` on them."""
    scores, weights = study.settings.find_ld_scores()
    arguments = [
        *("--h2", study.workspace.write_table("summary.sumstats", statistics)),
        *(
            *scores.build_arguments("--ref-ld"),
            *weights.build_arguments("--w-ld"),
            "--out",
            f"{STEP_DIRECTORY}/{OUTPUT_PREFIX}",
        ),
    ]
    program = study.settings.get_program("ldsc")
    return study.workspace.plan_step("ldsc", program, arguments, [*scores.files, *weights.files])


def read_ldsc(log: Path) -> dict[str, float]:
    """Parse h², the intercept, their standard errors and the variant count from LDSC's `log`.

    `lower` and `upper` are the 95% confidence limits of h².
    """
    text = log.read_text(encoding="utf-8", errors="replace")
    h2_match = re.search(f"Total Observed scale h2:{ESTIMATE_PATTERN}", text)
    intercept_match = re.search(f"Intercept:{ESTIMATE_PATTERN}", text)
    variant_counts = re.findall(r"(\d+) SNPs remain", text)
    if not (h2_match and intercept_match and variant_counts):
        raise UserError(f"{log} has no heritability estimate. It ends:\n{text[-1000:]}")
    h2, se = map(float, h2_match.groups())
    return {
        **{"h2": h2, "se": se, "lower": h2 - Z_95 * se, "upper": h2 + Z_95 * se},
        **{
            "intercept": float(intercept_match[1]),
            "intercept_se": float(intercept_match[2]),
            "variants": int(variant_counts[-1]),
        },
    }


def compute_liability_factor(prevalence: float, case_fraction: float) -> float:
    """Return the factor that converts h² from the observed scale to the liability scale.

    It is K²(1 − K)² / (P(1 − P) φ(t)²), where K is the population `prevalence`, P is the sample's
    `case_fraction`, φ is the standard normal density and t is its upper K quantile.
    """
    density = norm.pdf(norm.isf(prevalence))
    sample_variance = case_fraction * (1 - case_fraction)
    return float((prevalence * (1 - prevalence) / density) ** 2 / sample_variance)


def _select_disease_traits(study: GeneticStudy, people: pd.DataFrame) -> Traits:
    """Select the requested diseases, by default each signature's first with enough cases."""
    settings = study.settings
    requested = [*(settings.diseases or ()), *(settings.prevalences or ())]
    requested_cases = {
        cases.name: cases.rows
        for cases in (Cases.of(disease, study.cohort) for disease in requested)
    }
    if underpowered := set(requested_cases) - set(
        study.build_disease_traits(requested_cases, people).names.values()
    ):
        raise UserError(
            f"{format_names(sorted(underpowered))}: too few cases or controls with genotypes for "
            f"a GWAS. Omit it, or lower genetics.min_cases from {settings.min_cases}."
        )
    leading_cases = {}
    for signature in study.signature_traits.names.values() if settings.diseases is None else ():
        assigned_cases = study.find_disease_cases(signature)
        for name in islice(study.build_disease_traits(assigned_cases, people).names.values(), 1):
            leading_cases[name] = assigned_cases[name]
    return study.build_disease_traits(leading_cases | requested_cases, people)
