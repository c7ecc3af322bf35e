"""Report section on SNP heritability."""

import numpy as np
import pandas as pd

from riskbench.analyses.errors import MissingInputError
from riskbench.analyses.genetics import figures
from riskbench.analyses.genetics.ldsc import heritability
from riskbench.analyses.genetics.study import GeneticStudy
from riskbench.analyses.output import AnalysisOutput
from riskbench.analyses.sections.genetic_results import redact_counts


def write_heritability_section(study: GeneticStudy, output: AnalysisOutput) -> None:
    """Estimate and report the SNP heritability of the signatures and selected diseases."""
    if not study.settings.ld_scores:
        raise MissingInputError("Requires genetics.ld_scores.")
    estimates = heritability(study)
    output.save_csv("genetics_heritability", estimates)
    table = redact_counts(estimates, output, "cases")
    output.page.add_paragraph(
        "LD score regression on each GWAS. An intercept above 1 suggests confounding. Signatures "
        "and diseases are compared on the observed scale; liability-scale h² is also given for "
        "diseases with a population prevalence in genetics.prevalences."
    )
    caption = "95% confidence intervals are ± 1.96 SE."
    output.add_figure(
        "heritability", figures.heritability_figure, table, "SNP heritability", caption
    )
    display_columns = {
        "Trait": table["trait"],
        "Kind": table["kind"],
        "h² (SE)": _format_estimates(table["h2"], table["se"]),
        "Intercept (SE)": _format_estimates(table["intercept"], table["intercept_se"]),
        "Prevalence": table["prevalence"],
        "Liability h² (SE)": _format_estimates(table["liability"], table["liability_se"]),
    }
    output.page.add_table(
        "heritability_table",
        table,
        "LDSC's estimates.",
        display_table=pd.DataFrame(display_columns),
    )


def _format_estimates(values: "pd.Series[float]", errors: "pd.Series[float]") -> list[str]:
    return [
        "" if np.isnan(value) else f"{value:z.3f} ({error:.3f})"
        for value, error in zip(values, errors, strict=True)
    ]
