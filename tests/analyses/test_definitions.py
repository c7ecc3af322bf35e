"""Each analysis table against an independent calculation, on a model with known θ."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from riskbench import Interpretable, Signatures, UserError, deployment
from riskbench.analyses import choices, parameters
from riskbench.analyses.ancestry import (
    compute_group_deviations,
    compute_group_trajectories,
    summarise_principal_components,
)
from riskbench.analyses.carriers import carriers
from riskbench.analyses.choices import Cases
from riskbench.analyses.cohort_comparison import two_cohorts
from riskbench.analyses.errors import MissingInputError
from riskbench.analyses.fit_comparison import compute_phi_agreement, compute_theta_shifts
from riskbench.analyses.heterogeneity import heterogeneity
from riskbench.analyses.individual import one_person
from riskbench.analyses.loadings import Loadings
from riskbench.analyses.names import Names
from riskbench.analyses.pathways import pathways
from riskbench.analyses.profiles import ClusterProfiles
from riskbench.analyses.recovery import as_signatures, recovery
from riskbench.analyses.stability import compute_standard_errors, stability
from riskbench.analyses.statistics import compute_contrasts
from riskbench.cohorts.paper_simulation import paper_simulation, paper_truth
from riskbench.cohorts.simulated import simulate
from riskbench.models.aladynoulli import Aladynoulli
from tests.analyses.planted import simulate_planted_cohort

AGES = np.arange(36.5, 80)


def build_signatures(groups, ages=AGES, seed=0):
    """Return signatures, each assigned one of the lists of codes in `groups`."""
    codes = [code for group in groups for code in group]
    psi = np.array([[2.0 * (code in group) for group in [*groups, []]] for code in codes])
    phi = psi - 6 + np.random.default_rng(seed).normal(0, 0.1, (len(ages), *psi.shape))
    gamma = np.arange(psi.shape[1], dtype=float)[None]
    return Signatures(tuple(codes), ages, psi, phi, expit(phi), ("prs_a",), gamma)


def reorder_signatures(fit, signatures, diseases=slice(None), ages=slice(None)):
    """Return `fit` with its `signatures`, `diseases` and `ages` reordered or subset."""
    columns = [*signatures, -1]
    return replace(
        fit,
        diseases=tuple(np.array(fit.diseases)[diseases].tolist()),
        ages=fit.ages[ages],
        psi=fit.psi[diseases][:, columns],
        phi=fit.phi[ages][:, diseases][..., columns],
        hazards=fit.hazards[ages][:, diseases][..., columns],
        gamma=fit.gamma[:, columns],
    )


FIT = build_signatures([["gut_0", "gut_1", "fatigue"], ["lung_0", "infarct"], ["mind_0", "mind_1"]])


class LinearThetaModel(Interpretable):
    """A model whose θ is linear in age for each person, and is yielded in shuffled chunks."""

    fit = predict = None

    def __init__(self, people):
        self.initial_theta, self.final_theta = np.random.default_rng(0).dirichlet(
            np.ones(4), (2, people)
        )
        self.theta = np.stack(
            [self.compute_theta(slice(None), np.full(people, age)) for age in AGES], 1
        )

    def compute_theta(self, rows, ages):
        fraction = np.clip((ages - AGES[0]) / np.ptp(AGES), 0, 1)[:, None]
        return (1 - fraction) * self.initial_theta[rows] + fraction * self.final_theta[rows]

    def signatures(self):
        return FIT

    def loadings(self, cohort):
        for rows in np.array_split(np.random.default_rng(1).permutation(len(cohort)), 7):
            yield rows, self.theta[rows].astype(np.float32)


@pytest.fixture(scope="module")
def cohort():
    return simulate_planted_cohort(600)


@pytest.fixture(scope="module")
def names(cohort):
    return Names.of(FIT, cohort)


@pytest.fixture(scope="module")
def linear_model(cohort):
    return LinearThetaModel(len(cohort))


@pytest.fixture(scope="module")
def groups(cohort):
    labels = choices.read_groups(cohort, "ancestry", "groups")
    labels[:40] = np.nan
    return labels


@pytest.fixture(scope="module")
def loadings(linear_model, cohort, groups):
    keep = [Cases.of(name, cohort).rows for name in ("fatigue", "infarct")]
    return Loadings.of(linear_model, cohort, keep, groups)


def test_streamed_summaries_match_full_theta(linear_model, loadings, groups, names):
    middle = (linear_model.initial_theta + linear_model.final_theta) / 2
    np.testing.assert_allclose(loadings.mean, middle, atol=1e-6)
    np.testing.assert_allclose(loadings.area, 43 * middle, atol=1e-5)
    np.testing.assert_allclose(loadings.reference, linear_model.theta.mean(0), atol=1e-6)
    south = compute_group_trajectories(loadings, names).query("group == 'south'")
    expected = linear_model.theta[groups == "south"].mean(0) - linear_model.theta.mean(0)
    np.testing.assert_allclose(south["deviation"], expected.T.ravel(), atol=1e-6)
    assert len(loadings.retained_rows) < len(loadings.mean) / 2
    with pytest.raises(ValueError, match="not retained"):
        loadings.get_theta(np.arange(len(loadings.mean)))


def test_loadings_are_independent_of_chunk_size(cohort, groups, monkeypatch):
    deployment.fit(model := Aladynoulli(direct_effects=False, recalibrate=False), cohort)
    unchunked = Loadings.of(model, cohort, [np.arange(0, 600, 7)], groups)
    monkeypatch.setattr("riskbench.analyses.loadings.CHUNK_SIZE", 250)
    chunked = Loadings.of(model, cohort, [unchunked.retained_rows], groups)
    for name in ("mean", "area", "reference", "retained_theta"):
        np.testing.assert_allclose(getattr(chunked, name), getattr(unchunked, name), rtol=1e-3)


def test_contrasts_match_cohens_d_and_welch_test_on_complete_cases():
    rng = np.random.default_rng(0)
    labels = pd.Categorical(rng.choice(["a", "b", "c", None], 200))
    values = pd.DataFrame({"x": rng.normal(labels.codes, labels.codes + 2), "constant": 1.0})
    values.loc[::9, "x"] = np.nan
    table = compute_contrasts(values, labels).set_index(["group", "variable"])
    inside, outside = (
        values["x"][labels.isin(members)].dropna() for members in (["b"], ["a", "c"])
    )
    student, welch = (stats.ttest_ind(inside, outside, equal_var=x) for x in (True, False))
    d = student.statistic * np.sqrt(1 / len(inside) + 1 / len(outside))
    assert table.loc[("b", "x"), ["d", "p"]].tolist() == pytest.approx([d, welch.pvalue])
    tested = table.xs("x", level=1)
    assert tested["p_adjusted"].tolist() == pytest.approx(np.minimum(3 * tested["p"], 1).tolist())
    assert table.xs("constant", level=1)[["d", "p"]].isna().all(axis=None)


def test_cluster_trajectory_is_cluster_mean_minus_cohort_mean(
    cohort, linear_model, loadings, names
):
    subgroups = heterogeneity(Cases.of("fatigue", cohort), cohort, loadings, names)
    members = cohort.people["id"].isin(subgroups.members.query("cluster == 'B'")["id"])
    subset = subgroups.trajectories.query("cluster == 'B'")
    expected = linear_model.theta[members].mean(0) - linear_model.theta.mean(0)
    np.testing.assert_allclose(subset["deviation"], expected.T.ravel(), atol=1e-6)
    assert set(subset["n"]) == {members.sum()}
    assert subgroups.members["cluster"].value_counts(sort=False).is_monotonic_decreasing


def test_pathways_use_two_year_means_and_strictly_prior_diagnoses(
    cohort, linear_model, loadings, names
):
    cases = Cases.of("infarct", cohort)
    result = pathways(cases, cohort, loadings, names, count=2)
    ages = cohort.diagnoses.ages_at("infarct")
    assert len(result.members) == np.count_nonzero((ages >= 46) & (ages <= 80))
    rows = np.flatnonzero(cohort.people["id"].isin(result.members.query("pathway == 'A'")["id"]))
    subset = result.deviations.query("pathway == 'A' and years_before == 7")
    all_rows = slice(None)
    reference = [
        linear_model.compute_theta(all_rows, np.full(len(cohort), age - 7)).mean(0)
        for age in ages[rows]
    ]
    expected = (linear_model.compute_theta(rows, ages[rows] - 7) - reference).mean(0)
    np.testing.assert_allclose(subset["deviation"], expected, atol=1e-6)
    prior_counts = result.prior_diseases.set_index(["pathway", "code"])["events"]
    assert (
        prior_counts["A", "lung_0"] == (cohort.diagnoses.ages_at("lung_0") < ages)[rows].sum() > 0
    )
    reassigned = pathways(cases, cohort, loadings, names, centroids=result.centroids[::-1])
    assert (reassigned.members["pathway"] != result.members["pathway"]).all()


def test_by_kind_recovers_composition_masked_by_disease_burden(cohort, names):
    model, rng = LinearThetaModel(len(cohort)), np.random.default_rng(0)
    kind, burden = rng.integers(2, size=len(cohort)), rng.uniform(0.05, 0.9, (len(cohort), 1))
    proportions = np.array([[0.4, 0.3, 0.3], [0.3, 0.4, 0.3]])[kind] + rng.normal(0, 1e-3, (600, 3))
    model.theta[:] = np.hstack([burden * proportions, 1 - burden])[:, None]
    cases, kinds = Cases.of("infarct", cohort), dict(zip(cohort.people["id"], kind, strict=True))
    arguments = cases, cohort, Loadings.of(model, cohort, [cases.rows]), names, 2
    for analysis in (heterogeneity, pathways):
        assert analysis(*arguments).profiles.burden_variance_fraction > 0.95
        ids, labels = analysis(*arguments, by_kind=True).members.to_numpy().T
        assert len(set(zip(map(kinds.get, ids), labels, strict=True))) == 2


def test_carrier_increase_compares_one_and_five_years_before_onset(cohort, linear_model, loadings):
    carrier_status = choices.read_carrier_status(cohort, "carrier", "carriers").copy()
    carrier_status[:100] = np.nan
    table = carriers(Cases.of("infarct", cohort), carrier_status, loadings, 2)
    ages = cohort.diagnoses.ages_at("infarct")
    has_increase = linear_model.final_theta[:, 2] >= linear_model.initial_theta[:, 2]
    is_eligible = (ages >= 41) & (ages <= 80)
    cells = pd.crosstab(carrier_status[is_eligible], has_increase[is_eligible]).to_numpy()[
        ::-1, ::-1
    ]
    assert table[["events", "n"]].to_numpy().tolist() == [[a, a + b] for a, b in cells]
    assert table.loc[0, ["odds_ratio", "p"]].tolist() == pytest.approx(stats.fisher_exact(cells))
    with pytest.raises(MissingInputError, match="no carriers among"):
        carriers(Cases.of("infarct", cohort), np.zeros(len(cohort)), loadings, 2)


def test_person_hazard_is_theta_weighted_mixture(cohort, linear_model, loadings, names):
    row = Cases.of("infarct", cohort).rows[0]
    fit = replace(FIT, sex_factors=np.outer([0.5, 1.5], np.ones(len(FIT.diseases))))
    table = one_person(row, cohort, loadings, fit, names).set_index(["quantity", "name"])
    hazard = (linear_model.theta[row] * FIT.hazards[:, FIT.diseases.index("infarct")]).sum(1)
    hazard *= {"female": 0.5, "male": 1.5}[cohort.people["sex"][row]]
    np.testing.assert_allclose(table.loc["hazard"].loc["infarct", "value"], hazard, rtol=1e-5)
    assert len(table.loc["diagnosis"]) == np.count_nonzero(cohort.diagnoses.person == row)


def test_fit_has_sex_specific_hazard_factors():
    cohort = simulate(2000, seed=100, diseases=40)
    deployment.fit(model := Aladynoulli(direct_effects=False, recalibrate=False), cohort)
    fit = model.signatures()
    factors = dict(zip(fit.diseases, fit.sex_factors.T, strict=True))
    assert factors["600"].tolist() == pytest.approx([0, 1])  # of the prostate
    women, men = factors["550.1"]  # inguinal hernia, nine times as common in men
    assert men > 4 * women
    assert (men + women) / 2 == pytest.approx(1)


def test_principal_components_match_svd(loadings, groups, names):
    table = summarise_principal_components(loadings, groups, names).set_index("group")
    u, s, weights = np.linalg.svd(loadings.mean - loadings.mean.mean(0), full_matrices=False)
    subset = (u * s)[groups == "east"]
    expected = [abs(subset[:, 0].mean()), subset[:, 1].std(ddof=1), s[0] ** 2 / (s @ s)]
    assert table.loc["east", ["mean_1", "sd_2", "explained_1"]].abs().tolist() == pytest.approx(
        expected
    )
    leading = np.abs(weights[0]).argmax()
    assert set(table["leading_1"]) == {names.signatures[leading]}
    assert table.loc["east", "mean_1"] * weights[0, leading] * subset[:, 0].mean() > 0


def test_group_p_values_match_mann_whitney_with_ties(loadings, groups, names):
    tied = replace(loadings, mean=loadings.mean.round(1))
    south = compute_group_deviations(loadings, tied, groups, names).query("group == 'south'")
    sides = tied.mean[groups == "south"], tied.mean[groups.isin(["north", "east"])]
    np.testing.assert_allclose(south["p"], stats.mannwhitneyu(*sides, use_continuity=False).pvalue)
    expected = loadings.mean[groups == "south"].mean(0) - loadings.mean.mean(0)
    np.testing.assert_allclose(south["deviation"], expected)


def test_type_one_error_is_controlled_in_small_groups(loadings, names):
    rng, false_positives = np.random.default_rng(0), 0
    groups = pd.Categorical(np.minimum(np.arange(len(loadings.mean)) // 4, 19).astype(str))
    for _ in range(40):
        unrelated = replace(loadings, mean=rng.permutation(loadings.mean))
        false_positives += (
            compute_group_deviations(unrelated, unrelated, groups, names)["p_adjusted"].min() < 0.05
        )
    assert false_positives <= 4


def test_profiles_separate_burden_from_composition(names):
    def build_profiles(*theta):
        return ClusterProfiles.from_theta(
            np.array(theta), [2, 4, 9], pd.Categorical(list("AAB")), names
        )

    mild = [0.1, 0.05, 0.05, 0.8]
    assert build_profiles(
        mild, mild, [0.3, 0.15, 0.15, 0.4]
    ).burden_variance_fraction == pytest.approx(1)
    other = build_profiles(*[[0.2, 0.1, 0, 0.7]] * 2, [0.05, 0.25, 0, 0.7])
    assert other.burden_variance_fraction == pytest.approx(0)
    assert other.table["signature"].tolist() == list(names.signatures[:2])
    expected = [[2, 3, 0.7, 2 / 3, 0.5], [1, 9, 0.7, 5 / 6, 0.5]]
    np.testing.assert_allclose(other.table.select_dtypes("number"), expected)


def test_preservation_is_largest_proportion_of_shared_diseases(cohort):
    first = build_signatures([list("abcd"), list("efx"), list("ghi"), ["y"]])
    second = build_signatures([list("dghiz"), list("e"), list("cba"), list("f")])
    comparison = two_cohorts(first, second, Names.of(first, cohort), Names.of(second, cohort))
    assert comparison.preservation["preservation"].tolist() == [0.75, 0.5, 1]
    assert comparison.preservation["diseases"].tolist() == [4, 2, 3]
    assert comparison.median == 0.75 > comparison.null_median
    assert comparison.confusion.groupby("signature")["share"].sum().tolist() == [1, 1, 1]
    assert set(comparison.curves["code"]) == set("abceghi")
    with pytest.raises(MissingInputError, match="share fewer than two"):
        two_cohorts(first, FIT, Names.of(first, cohort), Names.of(FIT, cohort))


def test_stability_aligns_batch_signatures(names):
    shifts, orders = [0, 0.3, 0.9], [(0, 1, 2), (2, 0, 1), (1, 0, 2)]
    batches = [
        reorder_signatures(
            replace(FIT, phi=FIT.phi + shift), order, slice(None, 0, -1), slice(k, None)
        )
        for k, (shift, order) in enumerate(zip(shifts, orders, strict=True))
    ]
    errors = compute_standard_errors(batches, FIT, names)
    assert len(errors) == (len(AGES) - 2) * 6 * 4
    np.testing.assert_allclose(errors["se"], stats.sem(shifts))
    assert stability(errors).iloc[0, 1:].tolist() == pytest.approx([stats.sem(shifts)] * 3)


def test_two_fits_are_compared_on_matched_signatures(names, loadings):
    order = [1, 2, 0]
    other = reorder_signatures(replace(FIT, phi=FIT.phi - 0.25), order, slice(None, None, -1))
    table = compute_phi_agreement(FIT, other, names)
    np.testing.assert_allclose(table.iloc[:, 1:].head(4), [[1, 0.25, 1]] * 4)
    shifted = {name: theta[:, [*order, 3]] for name, theta in loadings.by_group.items()}
    shifted["south"] = shifted["south"] + [0.1, 0, 0, -0.1]
    second = replace(loadings, reference=loadings.reference[:, [*order, 3]], by_group=shifted)
    shifts = compute_theta_shifts((FIT, loadings), (other, second), names)
    nonzero = shifts[shifts["shift"].abs() > 1e-9]
    assert nonzero[["group", "signature"]].to_numpy().tolist() == [
        ["south", names.signatures[1]],
        ["south", "Healthy"],
    ]
    assert nonzero["shift"].tolist() == pytest.approx([-0.1, 0.1])


def test_recovery_is_perfect_for_permuted_truth_and_poor_for_noise():
    truth = paper_truth()
    fit = reorder_signatures(as_signatures(truth), [3, 1, 4, 0, 2], slice(None, None, -1))
    assert recovery(replace(fit, gamma=fit.gamma + 5), truth)["value"].tolist() == pytest.approx(
        [1] * 5
    )
    rng = np.random.default_rng(0)
    noise = {key: rng.normal(size=getattr(fit, key).shape) for key in ("psi", "phi", "gamma")}
    assert recovery(replace(fit, **noise), truth)["value"].max() < 0.5


def test_minor_signature_is_named_after_diseases_with_elevated_psi(cohort):
    fit = build_signatures([list("abcde"), [], [], []])
    fit.psi[3, 1] = 1
    names = Names.of(fit, cohort)
    assert names.signatures[1:] == ("d (minor)", "Empty", "Empty (2)", "Healthy")
    curves = parameters.tabulate_hazard_curves(fit, names).query("signature == 'd (minor)'")
    np.testing.assert_array_equal(curves["hazard"], fit.hazards[:, 3, 1])
    fit.psi[4, 1], fit.hazards[:, 4] = 1.2, fit.hazards[:, 4] / 100
    assert Names.of(fit, cohort).signatures[1] == "d / e (minor)"


def test_disease_resolves_by_code_number_name_or_endpoint():
    cohort = simulate(500)
    for disease in ("411.2", 411.2, "myocardial infarction", " Myocardial_Infarction"):
        assert Cases.of(disease, cohort).codes == ("411.2",)
    assert Cases.of(8.5, cohort).codes == ("008.5",)
    assert "411.2" in Cases.of("ascvd", cohort).codes
    assert not cohort.is_male[Cases.of("Breast_Cancer", cohort).rows].any()
    fit = build_signatures([["401.1"], ["411.2", "495"]])
    names = Names.of(fit, cohort)
    assert names.signatures[0] == "Essential hypertension"
    for disease in ("asthma", "ASCVD"):
        assert choices.find_assigned_signature(Cases.of(disease, cohort), fit, "key") == 1
    with pytest.raises(MissingInputError, match="The fit lacks Diabetes"):
        choices.find_assigned_signature(Cases.of("Diabetes", cohort), fit, "key")
    with pytest.raises(UserError, match="Candidates: Asthma"):
        Cases.of("Astma", cohort)


def test_default_diseases_exclude_universal_endpoints():
    cohort = paper_simulation(300)
    assert cohort.onsets.count_people().max() == len(cohort)
    for name in choices.select_default_diseases(cohort):
        assert 0.1 < len(Cases.of(name, cohort).rows) / len(cohort) < 0.9


def test_carrier_status_accepts_common_encodings(cohort):
    def build_cohort(*cells):
        return replace(cohort, people=pd.DataFrame({"fh_carrier": cells}))

    for cells in [("Yes", "no", None), (2.0, 0.0, np.nan), (True, False, None)]:
        status_by_column = choices.read_carrier_columns(build_cohort(*cells), None, "key")
        np.testing.assert_array_equal(status_by_column["fh_carrier"], [1, 0, np.nan])
    assert not choices.read_carrier_columns(build_cohort("LDLR", "no"), None, "key")
    with pytest.raises(UserError, match="neither yes nor no \\('LDLR'\\)"):
        choices.read_carrier_columns(build_cohort("LDLR", "no"), ["FH carrier"], "key")
