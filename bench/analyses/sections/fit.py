"""Report sections on the fitted parameters and their comparison with other fits."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from riskbench.analyses import figures, parameters
from riskbench.analyses.choices import read_groups
from riskbench.analyses.cohort_comparison import two_cohorts
from riskbench.analyses.errors import MissingInputError
from riskbench.analyses.fit_comparison import compute_phi_agreement, compute_theta_shifts
from riskbench.analyses.inputs import AnalysisContext
from riskbench.analyses.loadings import withholding
from riskbench.analyses.names import Names
from riskbench.analyses.output import AnalysisOutput, format_headers
from riskbench.analyses.recovery import recovery
from riskbench.analyses.stability import compute_standard_errors, stability
from riskbench.analyses.statistics import build_long_table
from riskbench.cohorts.paper_simulation import paper_truth
from riskbench.core.errors import UserError
from riskbench.core.notes import Note, Private
from riskbench.data.cohort import Cohort
from riskbench.data.covariates import select_covariate_columns
from riskbench.design.splits import ColumnSplit
from riskbench.modeling.signatures import Interpretable, Signatures

MAX_PLOTTED_DISEASES, MAX_LISTED_DISEASES, MAX_OVERLAID_SIGNATURES = 3, 6, 8


def write_signatures_section(context: AnalysisContext, output: AnalysisOutput) -> None:
    """Report ψ, the hazard curves and Γ."""
    fit, names, cohort = context.signatures, context.names, context.cohort
    psi, curves = parameters.tabulate_psi(fit, names), parameters.tabulate_hazard_curves(fit, names)
    output.save_csv("psi", psi)
    output.save_csv("hazard_curves", curves)
    axes = {"age": fit.ages, "code": fit.diseases, "signature": names.signatures}
    output.save_parquet("phi", build_long_table(axes, phi=fit.phi, hazard=fit.hazards))
    psi = output.suppress_rare_diseases(psi, cohort)
    curves = output.suppress_rare_diseases(curves, cohort)
    output.page.add_paragraph(
        "Each disease is assigned to the signature in which its ψ is largest. A signature is "
        "named after its assigned diseases with the largest excess hazard. A signature with no "
        "assigned disease is marked minor and named after the diseases with elevated ψ, or is "
        "labelled Empty."
    )
    write_signature_table("signatures", fit, names, cohort, output)
    if len(set(fit.primary_signatures)) == 1 and len(names.signatures) > 2:
        output.add_finding(
            "All diseases are assigned to one signature, which therefore represents general "
            "morbidity. A fit with fewer signatures may separate the diseases into groups."
        )
    output.add_figure(
        "psi",
        figures.plot_psi,
        psi,
        "Diseases and signatures",
        "ψ is the signature's effect on the log-odds of the disease. White is the median.",
    )
    output.add_figure(
        "hazard_curves",
        figures.plot_hazard_curves,
        _select_leading_curves(output.suppress_sparse_ages(curves, cohort)),
        "Hazards by age",
        "Annual hazards of each signature's leading diseases, for a loading of 1 on that "
        "signature.",
    )
    gamma = parameters.tabulate_gamma(fit, names)
    output.save_csv("gamma", gamma)
    scores = gamma[gamma["covariate"].isin(parameters.list_polygenic_scores(fit))]
    if scores.empty:
        output.page.add_note("Γ by polygenic score is not plotted: the fit has no prs_* columns.")
        return
    caption = "Γ is the change in a signature's λ per standard deviation of the polygenic score."
    output.add_figure(
        "gamma", figures.plot_gamma, scores, "Polygenic scores and signatures", caption
    )


def write_signature_table(
    name: str,
    fit: Signatures,
    names: Names,
    cohort: Cohort,
    output: AnalysisOutput,
    *,
    folded: bool = False,
) -> None:
    """Add the table `name` of each signature's disease count and leading diseases to the page."""
    diseases = parameters.tabulate_hazard_curves(fit, names).drop_duplicates(["signature", "code"])
    table = (
        output.suppress_rare_diseases(diseases, cohort)
        .groupby("signature", sort=False, as_index=False)
        .agg(
            holds=("holds", "sum"),
            leading=(
                "disease",
                lambda disease_labels: "; ".join(disease_labels[:MAX_LISTED_DISEASES]),
            ),
        )
    )
    caption = "Number of diseases assigned to each signature, and the leading diseases."
    output.page.add_table(
        name, table, caption, display_table=format_headers(table), collapsed=folded
    )


def write_recovery_section(context: AnalysisContext, output: AnalysisOutput) -> None:
    """Report the recovery of the true parameters of `paper_simulation`."""
    source = context.cohort.source
    if source.name != "paper_simulation" or not source.simulated:
        raise MissingInputError(
            "Requires the true signatures, which only cohort=paper_simulation provides."
        )
    table = recovery(context.signatures, paper_truth(seed=int(source.settings["seed"])))
    output.save_csv("recovery", table)
    value = dict(table.to_numpy().tolist())
    output.add_finding(
        f"Against the true parameters, the adjusted Rand index is {value['ari']:.2f} and the "
        f"normalised mutual information {value['nmi']:.2f}. The correlation is {value['phi']:.2f} "
        f"for matched φ and {value['gamma']:.2f} for Γ."
    )
    caption = "Signatures are matched to the true signatures by ψ. Γ is centred over signatures."
    output.add_figure(
        "recovery", figures.plot_recovery, table, "Recovery of the true signatures", caption
    )


def write_stability_section(context: AnalysisContext, output: AnalysisOutput) -> None:
    """Refit the model to disjoint batches, and report the standard errors of φ."""
    (name, model), settings, fitter = context.trainable_model, context.settings, context.fitter
    batches = fitter.split_batches(context.cohort, settings.batch_size, settings.refit_people)
    try:
        fits = [
            fitter(model, batch, "batches", ignore_split=True).signatures() for batch in batches
        ]
    except UserError as error:
        raise MissingInputError(
            "A batch is too small to fit. Increase analyses.batch_size."
        ) from error
    errors = compute_standard_errors(fits, context.signatures, context.names)
    table = stability(errors)
    output.save_parquet("stability_entries", errors)
    output.save_csv("stability", table)
    _, mean, median, percentile_95 = table.iloc[0]
    output.add_finding(
        f"Over {len(batches)} disjoint batches, the standard error of φ has a mean of "
        f"{mean:.3f}, a median of {median:.3f} and a 95th percentile of {percentile_95:.3f}."
    )
    mean_size = output.disclosure.format_exact_count(sum(map(len, batches)) / len(batches))
    output.add_figure(
        "stability",
        figures.plot_stability,
        table,
        "Stability of φ",
        f"SD across batch fits of {name}, divided by √B for B batches, for each disease and age "
        f"common to all fits. Mean batch size: {mean_size}. Batches are initialised "
        "independently, so the standard error includes variation in which signatures are "
        "identified.",
    )


def write_two_cohorts_section(context: AnalysisContext, output: AnalysisOutput) -> None:
    """Report the replication of the signatures in the second cohort."""
    second, cohort = context.second, context.second.cohort or context.cohort
    second_signatures = _fit_second_cohort(context, output).signatures()
    second_names = Names.of(second_signatures, cohort, context.hide_up_to)
    comparison = two_cohorts(
        context.signatures, second_signatures, context.names, second_names, context.seed
    )
    for name in ("confusion", "preservation", "curves"):
        output.save_csv(f"two_cohorts_{name}", getattr(comparison, name))
    output.add_finding(
        f"The median composition preservation is {comparison.median:.2f} over the "
        f"{comparison.preservation['diseases'].sum():,} diseases common to both fits, against "
        f"{comparison.null_median:.2f} under random permutation of the diseases."
    )
    if second.cohort is not None:
        describe_second_cohort(second.cohort, output)
    caption = (
        "Preservation is the largest proportion of a signature's diseases assigned to a single "
        "signature in the second cohort."
    )
    table = comparison.preservation
    output.page.add_table(
        "preservation", table, caption, display_table=format_headers(table), collapsed=True
    )
    output.add_figure(
        "confusion",
        figures.plot_confusion,
        comparison.confusion,
        "Signatures in two cohorts",
        "Assignment of each signature's diseases in the second cohort. Rows sum to 1.",
    )
    curves = output.suppress_rare_diseases(
        output.suppress_rare_diseases(comparison.curves, context.cohort), cohort
    )
    is_first = curves["cohort"] == "first"
    curves = pd.concat(
        [
            output.suppress_sparse_ages(curves[is_first], context.cohort),
            output.suppress_sparse_ages(curves[~is_first], cohort),
        ]
    )
    largest = curves.groupby("signature")["code"].nunique().nlargest(MAX_OVERLAID_SIGNATURES).index
    output.add_figure(
        "matched_curves",
        figures.plot_matched_curves,
        _select_leading_curves(curves[curves["signature"].isin(largest)]),
        "φ in two cohorts",
        "Leading diseases of the largest signatures, among those assigned concordantly in both "
        "cohorts.",
    )


def describe_second_cohort(cohort: Cohort, output: AnalysisOutput) -> None:
    """State the source, seed and size of the second `cohort` on the page."""
    source, size = cohort.source, output.disclosure.format_exact_count(len(cohort))
    seed = f", with seed {source.settings['seed']}" if "seed" in source.settings else ""
    output.page.add_paragraph(f"The second cohort is {source.name}{seed}. People: {size}.")
    if source.name == "paper_simulation":
        output.page.add_note(
            "The seed also determines φ and Γ, so the cohorts share only their disease clusters."
        )


def write_two_fits_section(context: AnalysisContext, output: AnalysisOutput) -> None:
    """Report the agreement of φ, ψ and θ between pairs of fits to the same people."""
    has_comparison = False
    for title, cohort, fits in _iter_fit_pairs(context):
        has_comparison = True
        output.page.add_heading(title)
        column = context.group_column
        groups = read_groups(cohort, column, "analyses.groups") if column else None
        first, second = (
            (
                fit.signatures(),
                context.loadings
                if fit is context.fit
                else context.compute_loadings(fit, cohort, groups=groups),
            )
            for fit in fits
        )
        names = Names.of(first[0], cohort, context.hide_up_to)
        agreement = compute_phi_agreement(first[0], second[0], names)
        shifts = compute_theta_shifts(first, second, names)
        output.save_csv(f"two_fits_phi_{title}", agreement)
        output.save_csv(f"two_fits_theta_{title}", shifts)
        _, phi, difference, psi = agreement.iloc[0]
        output.add_finding(
            f"{title}: the correlation is {phi:.3f} for φ and {psi:.3f} for ψ. The mean "
            f"absolute difference in φ is {difference:.3f}."
        )
        if len(cohort) < len(context.cohort):
            size = output.disclosure.format_exact_count(len(cohort))
            output.page.add_paragraph(f"Both fits use a random subsample. People: {size}.")
        output.add_figure(
            f"two_fits_phi_{title}",
            figures.plot_phi_agreement,
            agreement,
            f"{title}: φ and ψ",
            "Signatures are matched by ψ. Low agreement indicates a signature that only one fit "
            "identified.",
        )
        output.add_figure(
            f"two_fits_theta_{title}",
            figures.plot_theta_shifts,
            output.suppress_small_groups(shifts, "group", groups),
            f"{title}: θ",
            "Mean θ in the first fit minus that in the second.",
        )
    if not has_comparison:
        raise MissingInputError(
            "There is no second fit. Give a saved one as second_fit.path, or a second model, as "
            f"in models=[{context.name},aladynoulli_paper]. A new fit that has pc_* columns or "
            "weights is compared with one without them."
        )


def _iter_fit_pairs(context: AnalysisContext) -> Iterator[tuple[str, Cohort, list[Interpretable]]]:
    """Yield a title, a cohort and two fits for each comparison.

    Without comparison models, the model is compared with refits without PCs and without weights.
    """
    fitter, model = context.fitter, context.model
    for name, other_model in context.comparison_models.items():
        fits = [context.fit, fitter(other_model, context.cohort, name)]
        yield f"{context.name} and {name}", context.cohort, fits
    if context.comparison_models or not model.learns:
        return
    sample = fitter.sample_cohort(context.cohort, context.settings.refit_people)
    modified_cohorts = {}
    if any(name.startswith("pc_") for name in context.signatures.covariates):
        pcs = select_covariate_columns(["pc_*"], sample.baseline_columns)
        modified_cohorts["With and without PCs"] = withholding(sample, pcs)
    if model.takes_weights and np.ptp(sample.weights):
        modified_cohorts["Weighted and unweighted"] = replace(sample, weights=np.ones(len(sample)))
    if modified_cohorts:
        first = context.fit if sample is context.cohort else fitter(model, sample, "sample")
        for title, cohort in modified_cohorts.items():
            yield title, sample, [first, fitter(model, cohort, title)]


def _fit_second_cohort(context: AnalysisContext, output: AnalysisOutput) -> Interpretable:
    second = context.second
    if second.fit is not None:
        return second.fit
    if second.cohort is None:
        raise MissingInputError(
            "There is no second cohort. Give one as cohort@second_cohort=tables "
            "second_cohort.path=DIR, or a saved fit to one as second_cohort_fit.path=DIR."
        )
    if context.can_refit or second.fallback_model is None:
        model = context.trainable_model[1]
    else:
        model = second.fallback_model
        output.page.add_note("The second cohort is fitted with second_cohort_model.")
    missing_columns = sorted(
        set(context.cohort.baseline_columns) - set(second.cohort.people.columns)
    )
    cohort = withholding(second.cohort, missing_columns)
    cohort = replace(cohort, baseline_columns=(*cohort.baseline_columns, *missing_columns))
    ignore_split = isinstance(context.fitter.study.split, ColumnSplit)
    try:
        return context.fitter(model, cohort, "second cohort", ignore_split=ignore_split)
    except UserError as error:
        note = Note("The second cohort cannot be fitted. {error}", error=Private(error))
        context.fitter.notes.append(note)
        raise MissingInputError(
            "The second cohort cannot be fitted. run.json has the reason."
        ) from error


def _select_leading_curves(curves: pd.DataFrame) -> pd.DataFrame:
    """Return the `curves` of each signature's first `MAX_PLOTTED_DISEASES` diseases."""
    pairs = curves[["signature", "code"]].drop_duplicates()
    return curves.merge(pairs.groupby("signature").head(MAX_PLOTTED_DISEASES))
