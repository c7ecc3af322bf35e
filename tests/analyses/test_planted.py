"""With a real fit, each analysis detects planted effects and controls false positives."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from riskbench import Study
from riskbench.analyses.ancestry import compute_group_deviations
from riskbench.analyses.carriers import carriers
from riskbench.analyses.choices import Cases, find_assigned_signature
from riskbench.analyses.cohort_comparison import two_cohorts
from riskbench.analyses.fit_comparison import compute_phi_agreement, compute_theta_shifts
from riskbench.analyses.heterogeneity import heterogeneity
from riskbench.analyses.inputs import AnalysisContext, SecondCohort
from riskbench.analyses.loadings import withholding
from riskbench.analyses.pathways import pathways
from riskbench.analyses.recovery import recovery
from riskbench.analyses.refits import Fitter
from riskbench.analyses.settings import Analyses
from riskbench.cohorts.noise import noise
from riskbench.cohorts.paper_simulation import paper_simulation, paper_truth
from riskbench.core.monitor import Monitor
from riskbench.design.splits import KFold
from riskbench.models.aladynoulli import Aladynoulli
from tests.analyses.planted import simulate_planted_cohort
from tests.analyses.test_definitions import reorder_signatures


def build_context(cohort, seed=0, **settings):
    model = Aladynoulli(direct_effects=False, recalibrate=False)
    fitter = Fitter(Study(seed=seed, device="cpu"), Monitor(), [])
    return AnalysisContext(cohort, {"model": model}, Analyses(**settings), SecondCohort(), fitter)


@cache
def build_planted_context(seed=0, has_effects=True, without=()):
    cohort = simulate_planted_cohort(seed=seed, planted=has_effects, without=without)
    return build_context(cohort, seed, diseases=["fatigue"], event="infarct")


def find_signature(context, code):
    return find_assigned_signature(Cases.of(code, context.cohort), context.signatures, "")


def select_significant(table):
    return table[table["p_adjusted"] < 0.05]


def tabulate_types(members, group_column, cohort):
    types = cohort.people.set_index("id")["type"][members["id"]].to_numpy()
    return pd.crosstab(members[group_column], types, normalize="index")


def run_heterogeneity(context):
    return heterogeneity(
        context.diseases[0], context.cohort, context.masked_loadings, context.names
    )


def run_pathways(context):
    return pathways(context.event, context.cohort, context.masked_loadings, context.names)


def run_carriers(context):
    heart = find_signature(context, "heart_0")
    return carriers(context.event, context.carriers["carrier"], context.masked_loadings, heart)


def run_ancestry(context):
    return compute_group_deviations(
        context.loadings, context.masked_loadings, context.groups, context.names
    )


def test_planted_subtypes_and_their_scores_are_detected():
    result = run_heterogeneity(context := build_planted_context())
    types = tabulate_types(result.members, "cluster", context.cohort)
    scores = select_significant(result.contrasts.query("kind == 'prs'"))
    assert set(scores["variable"]) == {"prs_gut", "prs_mind"}
    assert result.profiles.burden_variance_fraction < 0.5
    for system in ("gut", "mind"):
        assert types[system].max() > 0.9
        enriched = result.profiles.table.set_index("group")["signature"][types[system].idxmax()]
        assert enriched == context.names.signatures[find_signature(context, f"{system}_0")]
        elevated = scores[(scores["cluster"] == types[system].idxmax()) & (scores["d"] > 0)]
        assert elevated["variable"].tolist() == [f"prs_{system}"]


def test_planted_pathways_are_detected_and_replicate():
    first = run_pathways(context := build_planted_context())
    cohort = build_planted_context(1).cohort
    cases = Cases.of("infarct", cohort)
    loadings = context.compute_external_loadings(cohort, cases.rows)
    second = pathways(cases, cohort, loadings, context.names, centroids=first.centroids)
    for system in ("sugar", "lung"):
        pathway = tabulate_types(first.members, "pathway", context.cohort)[system].idxmax()
        for result, source_cohort in [(first, context.cohort), (second, cohort)]:
            assert (
                tabulate_types(result.members, "pathway", source_cohort).loc[pathway, system] > 0.9
            )
            top_diseases = result.prior_diseases[
                result.prior_diseases["pathway"] == pathway
            ].nlargest(8, "share")
            assert top_diseases["code"].str.startswith(system).all()
    assert {code[:-2] for code in select_significant(first.prior_diseases)["code"]} == {
        "sugar",
        "lung",
    }


def test_planted_carrier_effect_is_detected():
    table = run_carriers(build_planted_context())
    assert table.loc[0, "odds_ratio"] > 2
    assert table.loc[0, "p"] < 1e-4


def test_ancestry_shift_is_detected_and_attenuated_without_pcs():
    context = build_planted_context()
    mind = context.names.signatures[find_signature(context, "mind_0")]
    largest = select_significant(run_ancestry(context)).nlargest(1, "blind_deviation").iloc[0]
    assert largest[["group", "signature"]].tolist() == ["south", mind]

    without = context.fitter(context.model, withholding(context.cohort, ["pc_1", "pc_2"]), "")
    assert not any(name.startswith("pc_") for name in without.signatures().covariates)
    second = (
        without.signatures(),
        context.compute_loadings(without, context.cohort, (), context.groups),
    )
    table = compute_theta_shifts((context.signatures, context.loadings), second, context.names)
    theta_differences = table.set_index(["group", "signature"])["shift"]
    assert theta_differences.sub(theta_differences["Everyone"], level="signature").idxmax() == (
        "south",
        mind,
    )
    assert compute_phi_agreement(context.signatures, second[0], context.names).iloc[0, 1] > 0.95


@pytest.mark.parametrize("seeds", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_type_one_error_is_controlled_under_null(seeds):
    false_positives = []
    for seed in range(seeds):
        context = build_planted_context.__wrapped__(seed, has_effects=False)
        scores = run_heterogeneity(context).contrasts.query("kind == 'prs'")
        tables = scores, run_pathways(context).prior_diseases, run_ancestry(context)
        false_positives.append(
            [
                *(len(select_significant(t)) > 0 for t in tables),
                run_carriers(context)["p"][0] < 0.05,
            ]
        )
    # Tests of size 0.05 exceed either limit less than twice in a hundred times.
    assert np.sum(false_positives, axis=0).max() <= {3: 1, 20: 3}[seeds]


def compare_cohorts(first, second, order=None):
    other = second.signatures if order is None else reorder_signatures(second.signatures, order)
    return two_cohorts(first.signatures, other, first.names, second.names)


def test_preservation_is_robust_to_disease_subsets_and_signature_order():
    assert compare_cohorts(build_planted_context(), build_planted_context(1)).median >= 0.9
    first = build_planted_context(0, without=("gut_0", "gut_1", "heart_5", "sugar_2"))
    second = build_planted_context(1, without=("gut_2", "lung_0", "lung_7", "mind_3"))
    order = np.random.default_rng(0).permutation(len(second.names.signatures) - 1)
    result = compare_cohorts(first, second, order)
    assert result.preservation["diseases"].sum() == 42 - 8
    assert result.median == compare_cohorts(first, second).median >= 0.9
    assert result.null_median < 0.5


def test_noise_cohorts_have_null_preservation():
    result = compare_cohorts(
        *(build_context(noise(1500, seed, diseases=40), seed) for seed in (0, 1))
    )
    assert result.median < result.null_median + 0.2


def test_fit_recovers_only_the_generating_parameters():
    cohort = paper_simulation(6000)
    first, second = (build_context(cohort.take(np.arange(half, 6000, 2)), half) for half in (0, 1))
    assert compare_cohorts(first, second).median >= 0.9
    matched, mismatched = (
        recovery(first.signatures, paper_truth(seed=seed)).set_index("measure")["value"]
        for seed in (0, 1)
    )
    assert matched.min() > 0.8
    assert (
        mismatched[["phi_between_signatures", "gamma"]]
        .lt([matched["phi_between_signatures"], 0.5])
        .all()
    )


def test_batches_are_disjoint_and_keep_relatives_together():
    cohort = simulate_planted_cohort(900)
    cohort.people["family"] = np.arange(900) // 3
    fitter = Fitter(Study(split=KFold(group="family")), Monitor(), [])
    batches = fitter.split_batches(cohort, 150, None)
    assert sum(map(len, batches)) == 900
    assert sum(batch.people["family"].nunique() for batch in batches) == 300
    assert (len(batches), len(fitter.split_batches(cohort, 150, 600))) == (6, 4)
