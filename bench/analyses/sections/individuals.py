"""Report sections on individual loadings: heterogeneity, pathways, carriers and ancestry."""

from functools import partial

import numpy as np
import pandas as pd

from riskbench.analyses import ancestry, figures
from riskbench.analyses.carriers import carriers
from riskbench.analyses.choices import Cases, find_assigned_signature
from riskbench.analyses.errors import MissingInputError
from riskbench.analyses.heterogeneity import heterogeneity
from riskbench.analyses.individual import one_person
from riskbench.analyses.inputs import AnalysisContext
from riskbench.analyses.names import HEALTHY
from riskbench.analyses.output import AnalysisOutput
from riskbench.analyses.parameters import list_polygenic_scores
from riskbench.analyses.pathways import ALL_CASES_LABEL, CONTROLS_LABEL, Pathways, pathways
from riskbench.analyses.profiles import ClusterProfiles
from riskbench.analyses.sections.fit import describe_second_cohort
from riskbench.analyses.statistics import ALPHA
from riskbench.core.errors import UserError, format_names

PRIOR_DISEASES_PER_PATHWAY, MIN_EXCESS_PREVALENCE = 5, 0.02
FULL_THETA_NOTICE = (
    "θ reflects both overall disease burden and disease composition. To cluster on composition "
    "only, set analyses.by_kind=true."
)
COMPOSITION_NOTICE = (
    "The healthy signature is excluded from clustering, and the other loadings are rescaled to "
    "sum to 1."
)
BURDEN_DOMINANCE_THRESHOLD = 0.75
SIGNIFICANCE_CAPTION = (
    f"{figures.SIGNIFICANCE_MARKER} marks P < {ALPHA} after Bonferroni correction"
)
HEALTHY_CAPTION = (
    "The healthy signature is not plotted; its mean deviation is given above each panel."
)


def write_person_section(context: AnalysisContext, output: AnalysisOutput) -> None:
    """Write everyone's θ̄ and AEX, and one person's figure, under `people/`."""
    loadings, names, ids = context.loadings, context.names, context.cohort.people["id"]
    for name, values in {"mean_theta": loadings.mean, "aex": loadings.area}.items():
        table = pd.DataFrame(values.astype(np.float32), columns=list(names.signatures))
        output.save_parquet(name, pd.concat([ids, table], axis=1), subdirectory="people")
    table = one_person(context.person_row, context.cohort, loadings, context.signatures, names)
    output.private_page.add_figure(
        "person",
        figures.plot_person(table),
        table.assign(id=ids[context.person_row]),
        "",
        title="One person (retrospective; not for export)",
    )
    output.page.add_paragraph(
        "One person's loadings, diagnoses and hazards are in the directory people, next to this "
        "report. They are individual-level data and not for export. Select the person with "
        "analyses.person."
    )


def write_heterogeneity_section(context: AnalysisContext, output: AnalysisOutput) -> None:
    """Report the clusters among the cases of each selected disease."""
    diseases = context.diseases or [context.event]
    output.page.add_paragraph(
        "Cases of each disease are clustered by k-means on age-averaged θ. k-means always "
        "returns clusters, so they are descriptive and are not evidence of subtypes. The "
        "clusters are derived from the signatures, so tests of the signatures are circular."
    )
    output.page.add_note(COMPOSITION_NOTICE if context.settings.by_kind else FULL_THETA_NOTICE)
    if any(name.startswith("prs_") for name in context.withheld_columns):
        output.page.add_paragraph(
            "Polygenic scores were withheld from θ, so tests of the scores are not circular."
        )
    elif list_polygenic_scores(context.signatures):
        output.page.add_paragraph(
            "θ was estimated with the polygenic scores, so tests of the scores are also circular."
        )
    for cases in diseases:
        disease_output = output.select_for_diseases(cases)
        disease_output.page.add_heading(cases.label)
        with disease_output.skip_on_missing_input(f"Heterogeneity of {cases.name}"):
            _analyse_heterogeneity(context, cases, disease_output)


def _analyse_heterogeneity(context: AnalysisContext, cases: Cases, output: AnalysisOutput) -> None:
    cohort, cluster_count = context.cohort, context.settings.clusters
    subgroups = heterogeneity(
        cases,
        cohort,
        context.masked_loadings,
        context.names,
        cluster_count,
        context.seed,
        by_kind=context.settings.by_kind,
    )
    output.save_csv(f"clusters_{cases.name}", subgroups.members, subdirectory="people")
    output.save_csv(f"heterogeneity_trajectories_{cases.name}", subgroups.trajectories)
    output.save_csv(f"heterogeneity_contrasts_{cases.name}", subgroups.contrasts)
    clusters = pd.Categorical(subgroups.members["cluster"])
    _report_profiles(
        subgroups.profiles,
        clusters,
        "cluster",
        f"of {cases.label}",
        f"heterogeneity_{cases.name}",
        output,
    )
    disclosable = subgroups.contrasts[~output.disclosure.is_small(subgroups.contrasts["others"])]
    contrasts = output.suppress_small_groups(
        disclosable.drop(columns="others"), "cluster", clusters
    )
    scores = contrasts[contrasts["kind"] == "prs"]
    if len(scores):
        significant_scores = (
            scores[scores["p_adjusted"] < ALPHA].sort_values("p")["variable"].unique()
        )
        score_names = format_names(significant_scores, 5) or "none"
        output.add_finding(
            f"Polygenic scores that differ significantly between the clusters of {cases.label}: "
            f"{score_names}."
        )
    elif "prs" not in set(subgroups.contrasts["kind"]):
        output.page.add_note(
            "Polygenic scores are not compared between clusters: there are no prs_* columns."
        )
    output.add_figure(
        f"heterogeneity_trajectories_{cases.name}",
        figures.cluster_trajectories,
        output.suppress_sparse_ages(
            output.suppress_small_groups(subgroups.trajectories, "cluster", clusters), cohort
        ),
        f"Clusters among cases of {cases.label}",
        f"Mean θ of each cluster minus the cohort mean at the same age. {HEALTHY_CAPTION}",
        with_sizes=True,
    )
    output.add_figure(
        f"heterogeneity_contrasts_{cases.name}",
        figures.plot_cluster_contrasts,
        contrasts,
        f"Standardised differences between clusters of {cases.label}",
        "Each cluster versus all other cases."
        + f" {SIGNIFICANCE_CAPTION} (Welch's t-test)." * (len(scores) > 0),
    )


def _report_profiles(
    profiles: ClusterProfiles,
    members: pd.Categorical,
    kind: str,
    qualifier: str,
    stem: str,
    output: AnalysisOutput,
) -> None:
    """Report whether the clusters or pathways differ in disease burden or in composition."""
    if profiles.burden_variance_fraction >= BURDEN_DOMINANCE_THRESHOLD:
        output.add_finding(
            f"The {kind}s {qualifier} differ mainly in overall disease burden, which explains "
            f"{profiles.burden_variance_fraction:.1%} of the between-{kind} variance."
        )
    elif np.isfinite(profiles.burden_variance_fraction):
        output.add_finding(
            f"Disease composition explains {1 - profiles.burden_variance_fraction:.1%} of the "
            f"variance between the {kind}s {qualifier}, and overall disease burden the remainder."
        )
    output.report_suppressed_groups(members, f"{kind}s")
    table = profiles.table.rename(columns={"group": kind})
    output.save_csv(f"{stem}_profiles", table)
    table = output.suppress_small_groups(table, kind, members)
    if len(table):
        table = output.round_columns(table, "diagnoses", "healthy", "share", "overall_share")
        diagnosis_header = "Prior diagnoses" if kind == "pathway" else "Diagnoses"
        display_columns = {
            kind.capitalize(): table[kind],
            "People": table["n"].map(output.disclosure.format_rounded_count),
            diagnosis_header: table["diagnoses"].map("{:.1f}".format),
            "Healthy θ": table["healthy"].map("{:.2f}".format),
            "Most enriched signature": table["signature"],
            f"Proportion in {kind}": table["share"].map(_format_percent),
            "Proportion in all cases": table["overall_share"].map(_format_percent),
        }
        caption = f"Means by {kind}. Proportions are of θ excluding the healthy signature."
        output.page.add_table(
            f"{stem}_profiles", table, caption, display_table=pd.DataFrame(display_columns)
        )


def _format_percent(proportion: float) -> str:
    return f"{float(f'{100 * proportion:.2g}'):g}%"


def write_pathways_section(context: AnalysisContext, output: AnalysisOutput) -> None:
    """Report the pathways to the event, and their replication in the second cohort."""
    disease_output = output.select_for_diseases(context.event)
    with disease_output.skip_on_missing_input("Pathways"):
        _analyse_pathways(context, disease_output)


def _analyse_pathways(context: AnalysisContext, output: AnalysisOutput) -> None:
    event, names, seed = context.event, context.names, context.seed
    pathway_count, by_kind = context.settings.pathways, context.settings.by_kind
    result = pathways(
        event, context.cohort, context.masked_loadings, names, pathway_count, seed, by_kind=by_kind
    )
    output.page.add_paragraph(
        f"Cases of {event.label} are clustered by k-means on the deviation of θ from the "
        "reference trajectory in the ten years before onset. k-means always returns clusters, "
        "and θ is estimated from all diagnoses, including later ones. The pathways are therefore "
        "descriptive, and are not tested against each other."
    )
    output.page.add_note(COMPOSITION_NOTICE if by_kind else FULL_THETA_NOTICE)
    _report_pathways(result, result, event.label, "pathways", output)
    output.page.add_heading("Replication in a second cohort, with fixed centroids")
    with output.skip_on_missing_input("Pathways in a second cohort"):
        if (second := context.second.cohort) is None:
            raise MissingInputError("There is no second_cohort.")
        describe_second_cohort(second, output)
        try:
            cases = Cases.of(event.name, second)
        except UserError as error:
            raise MissingInputError(f"The second cohort has no {event.name}.") from error
        loadings = context.compute_external_loadings(second, cases.rows)
        replication = pathways(
            cases, second, loadings, names, pathway_count, seed, result.centroids, by_kind=by_kind
        )
        second_label = f"{cases.label} in the second cohort"
        _report_pathways(replication, result, second_label, "second_cohort_pathways", output)


def _report_pathways(
    result: Pathways, discovery: Pathways, event: str, stem: str, output: AnalysisOutput
) -> None:
    output.save_csv(stem, result.members, subdirectory="people")
    output.save_csv(f"{stem}_deviations", result.deviations)
    output.save_csv(f"{stem}_earlier_diseases", result.prior_diseases)
    members = pd.Categorical(result.members["pathway"])
    _report_profiles(result.profiles, members, "pathway", f"to {event}", stem, output)
    output.add_figure(
        f"{stem}_deviations",
        partial(figures.plot_pathway_deviations, colour_reference=discovery.deviations),
        output.suppress_small_groups(result.deviations, "pathway", members),
        f"Pathways to {event}",
        f"Two-year means of θ minus the cohort mean at the same age. {HEALTHY_CAPTION}",
        with_sizes=True,
    )
    prior_diseases = _select_enriched_diseases(result.prior_diseases, output)
    if result.prior_diseases["events"].any():
        output.add_figure(
            f"{stem}_earlier_diseases",
            figures.plot_prior_diseases,
            prior_diseases,
            f"Diseases before {event}",
            "Prior diagnoses with the largest excess prevalence in each pathway. Matched people "
            "are controls of the same sex who were event-free at the case's age of onset. "
            f"{SIGNIFICANCE_CAPTION} (McNemar's test, all cases versus controls)."
            + " Grey cells are suppressed."
            * bool(output.disclosure.hide_up_to),
        )


def _select_enriched_diseases(prior_diseases: pd.DataFrame, output: AnalysisOutput) -> pd.DataFrame:
    """Return the disclosable rows of the diseases with the largest excess in each pathway."""
    is_pathway = ~prior_diseases["pathway"].isin([ALL_CASES_LABEL, CONTROLS_LABEL])
    is_suppressed = pd.Series(False, prior_diseases.index)
    if output.disclosure.hide_up_to:
        for _, code_rows in prior_diseases[is_pathway].groupby("code"):
            is_suppressed[code_rows.index] = output.disclosure.select_suppressed_parts(
                code_rows["events"], code_rows["n"] - code_rows["events"]
            )
    # An exact p-value would disclose the discordant pairs, and an exact proportion the counts.
    table = prior_diseases.assign(precedes=prior_diseases["p_adjusted"] < ALPHA).drop(
        columns="p_adjusted"
    )
    table = output.round_columns(
        output.drop_suppressed_rows(
            output.disclosure.redact_table(table, extra_mask=is_suppressed)
        ),
        "share",
    )
    overall = prior_diseases[prior_diseases["pathway"] == ALL_CASES_LABEL].set_index("code")[
        "share"
    ]
    pathway_rows = table[is_pathway[table.index] & (table["events"] > 0)]
    pathway_rows = pathway_rows.assign(
        excess=pathway_rows["share"] - pathway_rows["code"].map(overall)
    )
    ranked = pathway_rows[pathway_rows["excess"] > MIN_EXCESS_PREVALENCE].sort_values(
        ["pathway", "excess"], ascending=[True, False]
    )
    # A code that no case has may be rare in the cohort.
    in_cases = table[(table["pathway"] == ALL_CASES_LABEL) & (table["events"] > 0)]
    top_diseases = in_cases.nlargest(PRIOR_DISEASES_PER_PATHWAY, "share")
    selected = pd.concat([ranked.groupby("pathway").head(PRIOR_DISEASES_PER_PATHWAY), top_diseases])
    return selected[["code"]].drop_duplicates().merge(table)


def write_carriers_section(context: AnalysisContext, output: AnalysisOutput) -> None:
    """Report the association of each carrier column with an increase in θ before the event."""
    if not context.carriers:
        raise MissingInputError(
            "There is no carrier status column. Specify one in analyses.carriers."
        )
    disease_output = output.select_for_diseases(
        context.event, context.signature_cases or context.event
    )
    with disease_output.skip_on_missing_input("Carriers"):
        _analyse_carriers(context, disease_output)


def _analyse_carriers(context: AnalysisContext, output: AnalysisOutput) -> None:
    event = context.event
    index = find_assigned_signature(
        context.signature_cases or event, context.signatures, "analyses.signature"
    )
    signature, disclosable_tables = context.names.signatures[index], []
    output.page.add_paragraph(
        f"A case of {event.label} has an increase if θ for “{signature}” is at least as high one "
        "year before onset as five years before. θ is estimated from histories that include the "
        "event, so it may increase in most cases; only the difference between carriers and "
        "non-carriers is informative."
    )
    for column, carrier_status in context.carriers.items():
        with output.skip_on_missing_input(f"Carriers ({column})"):
            table = carriers(event, carrier_status, context.masked_loadings, index)
            table = table.assign(column=column, event=event.name, signature=signature)
            output.save_csv(f"carriers_{column}", table)
            table = output.drop_suppressed_rows(output.disclosure.redact_table(table))
            if len(table) < 2:
                output.page.add_note(f"{column}: the test is suppressed because of a small count.")
                continue
            table = output.round_columns(table, "share", "lower", "upper", "odds_ratio", "p")
            (_, carrier_row), (_, noncarrier_row) = table.iterrows()
            test = f"Fisher's exact P = {carrier_row['p']:.2g}"
            if np.isfinite(carrier_row["odds_ratio"]):
                test = f"odds ratio {round(carrier_row['odds_ratio'], 2):g}, {test}"
            output.add_finding(
                f"{column}: before {event.label}, θ increases in {carrier_row['share']:.0%} of "
                f"carriers ({output.disclosure.format_rounded_count(carrier_row['n'])} in total) "
                f"and {noncarrier_row['share']:.0%} of non-carriers ({test})."
            )
            disclosable_tables.append(table)
    if disclosable_tables:
        title, caption = f"Increase in θ before {event.label}", f"The signature is “{signature}”."
        output.add_figure(
            "carriers",
            figures.plot_carriers,
            pd.concat(disclosable_tables),
            title,
            caption,
            with_sizes=True,
        )


def write_ancestry_section(context: AnalysisContext, output: AnalysisOutput) -> None:
    """Report the differences in θ between the groups of `analyses.groups`."""
    if (groups := context.groups) is None:
        raise MissingInputError(
            "There is no ancestry column. Specify a grouping column in analyses.groups."
        )
    names, column = context.names, context.group_column
    tables = {
        "components": ancestry.summarise_principal_components(context.loadings, groups, names),
        "deviations": ancestry.compute_group_deviations(
            context.loadings, context.masked_loadings, groups, names
        ),
        "trajectories": ancestry.compute_group_trajectories(context.loadings, names),
    }
    for name, table in tables.items():
        output.save_csv(f"ancestry_{name}", table)
    components, deviations, curves = (
        output.suppress_small_groups(table, "group", groups) for table in tables.values()
    )
    if len(deviations):
        significant = deviations[deviations["p_adjusted"] < ALPHA]
        size = significant["blind_deviation"].abs() * (significant["signature"] != HEALTHY)
        largest = significant.loc[size.sort_values(ascending=False).index]
        descriptions = [
            f"{row['group']} (“{row['signature']}” {row['blind_deviation']:+.2g})"
            for _, row in largest.drop_duplicates("group").iterrows()
        ]
        output.add_finding(
            f"Groups by {column} whose θ differs significantly from the other groups: "
            f"{format_names(descriptions) or 'none'}."
        )
    output.page.add_paragraph(
        "Differences may reflect confounding by age, sex, health care or ascertainment as well "
        "as biology. θ sums to 1 and each group is compared with all others, so one true "
        "difference also induces smaller differences in other signatures and in the largest "
        "group."
    )
    output.report_suppressed_groups(groups, "groups")
    output.add_figure(
        "ancestry_components",
        figures.plot_principal_components,
        components,
        f"Principal components of mean θ, by {column}",
        "Group means, with ellipses of one standard deviation.",
        with_sizes=True,
    )
    masking_caption = (
        " Through Γ, PCs and polygenic scores shift θ independently of diagnoses, so the test "
        "uses θ with these covariates withheld."
    )
    output.add_figure(
        "ancestry_deviations",
        figures.plot_group_deviations,
        deviations,
        f"Mean θ by {column}",
        f"{SIGNIFICANCE_CAPTION} (Mann–Whitney U test, each group versus all others)."
        + masking_caption * bool(context.withheld_columns),
    )
    output.add_figure(
        "ancestry_trajectories",
        figures.plot_group_trajectories,
        output.suppress_sparse_ages(curves, context.cohort),
        f"θ over age, by {column}",
        f"Fitted mean θ of each group minus the cohort mean. {HEALTHY_CAPTION}",
        with_sizes=True,
    )
