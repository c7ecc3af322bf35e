"""The parts of Methods on censoring, weights, performance measures and statistical tests."""

from collections.abc import Iterator

from riskbench.design.description import ModelKind, Validation
from riskbench.metrics.estimate import FEW_CASES
from riskbench.metrics.labels import format_percentage
from riskbench.report.methods_models import format_variable
from riskbench.report.page import Page
from riskbench.report.prose import join_names
from riskbench.report.ranking import SIGNIFICANCE_LEVEL
from riskbench.report.view import ReportView
from riskbench.scoring.scorer import OVERALL_STRATUM

DISCRIMINATION_MEASURES = {
    "auc": "the cumulative/dynamic time-dependent AUC",
    "auc_binary": "the binary AUC, which counts censored participants as controls",
    "auc_matched": "the cumulative/dynamic AUC within strata of sex and 2-year age group",
    "c_index": "Uno's C-index, truncated at the prediction horizon",
}
CALIBRATION_MEASURES = {
    "oe_ratio": "the observed/expected (O/E) ratio",
    "cal_intercept": "the calibration intercept",
    "cal_slope": "the calibration slope",
    "ici": "the integrated calibration index",
}
OVERALL_MEASURES = {"brier": "the Brier score", "ipa": "the index of prediction accuracy"}
CENSORING_MODELS = {
    "cox": (
        "Inverse probability of censoring weights came from a Cox model for each risk set, on age, "
        "sex, the number of prior diagnoses and baseline covariates selected by score tests, or "
        "from the Kaplan-Meier estimator where adjustment was negligible."
    ),
    "km": "Inverse probability of censoring weights came from the Kaplan-Meier estimator.",
}
WEIGHT_USES = {"both": "fitting and evaluation", "fit": "fitting only", "score": "evaluation only"}


def describe_censoring(view: ReportView) -> Iterator[str]:
    """Yield the sentences on censoring, competing death and sampling weights."""
    metadata = view.metadata
    yield "Participants whose follow-up ended before the horizon were censored."
    yield CENSORING_MODELS[metadata.censoring]
    yield (
        "Death was treated as a competing event, and participants who died without the outcome "
        "were controls."
        if metadata.death == "compete"
        else "Death was treated as censoring."
    )
    use, may_be_fitted = metadata.settings.get("weights.use", "both"), has_fitted_models(view)
    if metadata.effective_size and (may_be_fitted or use != "fit"):
        source = (
            "Participation weights, from a lasso logistic model against a sample of the source "
            "population and trimmed at the 1st and 99th percentiles,"
            if metadata.get_design().has_participation_weights
            else "The sampling weights supplied"
        )
        yield f"{source} were used in {WEIGHT_USES[use if may_be_fitted else 'score']}."


def describe_measures(page: Page, view: ReportView) -> Iterator[str]:
    """Yield the sentences on the measures that `view` has, and the curves that `page` has."""
    metadata, metrics = view.metadata, set(view.overall["metric"])
    has_one_fold = metadata.get_design().validation in (Validation.HOLDOUT, Validation.TEMPORAL)
    within_folds = ", restricted to within-fold pairs for fitted models" * (
        has_fitted_models(view) and not has_one_fold
    )
    primary = DISCRIMINATION_MEASURES[metadata.headline]
    yield f"Discrimination was measured by {primary}{within_folds}."
    secondary = metrics - {metadata.headline}
    if measures := [text for name, text in DISCRIMINATION_MEASURES.items() if name in secondary]:
        introduction = "Secondary measures were" if measures[1:] else "A secondary measure was"
        listed = "; ".join(measures[:-1]) + "; and " * bool(measures[1:]) + measures[-1]
        yield f"{introduction} {listed}."
    if measures := [text for name, text in CALIBRATION_MEASURES.items() if name in metrics]:
        estimator = "Aalen-Johansen" if metadata.death == "compete" else "Kaplan-Meier"
        estimator = estimator if metadata.censoring == "km" else "censoring-weighted"
        names = join_names(measures)
        yield f"Calibration was measured by {names}, with {estimator} observed risks."
    if page.find_references("calibration_*.pdf"):
        has_smooth_curves = len(view.results.tables.get("calibration_smooth", ())) > 0
        yield (
            "Calibration plots compared observed with predicted risk in groups of predicted risk"
            + ", and along a smooth curve from a logistic spline regression" * has_smooth_curves
            + "."
        )
    if measures := [text for name, text in OVERALL_MEASURES.items() if name in metrics]:
        yield f"Overall accuracy was measured by {join_names(measures)}."
    if page.find_references("decision_*.pdf"):
        yield "Clinical utility was assessed by decision curves of net benefit."
    yield (
        "The 95% confidence intervals were derived from influence functions, conditional on the "
        "predictions, so they do not include the variability of model fitting."
    )


def describe_thresholds(page: Page, view: ReportView) -> Iterator[str]:
    """Yield the sentences on the threshold metrics and reclassification that `page` has."""
    if not page.find_references("thresholds.csv"):
        return
    labels = list(map(format_percentage, sorted(set(view["thresholds"]["threshold"]))))
    yield (
        "Sensitivity, specificity, predictive values and net benefit were estimated at "
        f"{'risk thresholds' if labels[1:] else 'a risk threshold'} of {join_names(labels)}, with "
        "inverse probability of censoring weights. A risk at or above a threshold was classified "
        "as high."
    )
    if page.find_references("threshold_differences.csv"):
        yield (
            "Paired differences in sensitivity, specificity and net benefit were estimated against "
            f"{view.reference_label}."
        )
    if page.find_references("reclassification.csv"):
        yield (
            f"Reclassification from {view.reference_label} across the {len(labels) + 1} risk "
            "categories was summarised by the net reclassification improvement, separately among "
            "events and non-events."
        )
    if page.find_references("threshold_differences.csv", "reclassification.csv"):
        yield "P-values at thresholds were not adjusted for multiplicity."


def describe_comparisons(page: Page, view: ReportView) -> Iterator[str]:
    """Yield the sentences on the comparison of models, strata and multiplicity."""
    has_endpoints = len(view.results.endpoints) > 1
    if len(view.differences):
        yield (
            f"The reference model was {view.reference_label}. Models were ranked on the endpoints "
            "that they shared, among participants with predictions from all. Paired differences "
            "were estimated among participants with predictions from both models, and tested by "
            f"two-sided Wald tests at a significance level of {SIGNIFICANCE_LEVEL}."
        )
        yield (
            "P-values were adjusted across endpoints by Holm's method, within each prediction "
            "task and pair of models."
            if has_endpoints
            else "P-values were not adjusted across prediction tasks or pairs of models."
        )
    if view.oracle_models:
        names = join_names(view.labels.get_all("model", view.oracle_models))
        yield (
            f"The true risks of the simulation ({names}) served as an upper bound and were not "
            "ranked."
        )
    if variables := list_stratum_variables(view):
        names = join_names(format_variable(view, name) for name in variables)
        yield f"Performance was also evaluated, without refitting, in strata of {names}."
    if page.find_references("strata_*_verdicts.csv"):
        scope = "both endpoints and strata" if has_endpoints else "strata"
        yield f"In stratified analyses, Holm's adjustment was across {scope}."
    if page.find_references("strata_*_heterogeneity.csv"):
        subject = ", and of its difference from the reference model," * bool(len(view.paired))
        yield (
            f"Heterogeneity of the {view.metric_name}{subject} across strata was tested by "
            "Cochran's Q with Welch's correction"
            + ", and Holm's adjustment across endpoints"
            * has_endpoints
            + ". The tests omitted participants with a missing stratum, and strata in which "
            f"events or non-events numbered fewer than {FEW_CASES}."
        )


def list_stratum_variables(view: ReportView) -> list[str]:
    """Return the variables by which the report has stratified results."""
    strata = view["metrics"]["stratum"].unique()
    return list(dict.fromkeys(name.partition("=")[0] for name in strata if name != OVERALL_STRATUM))


def has_fitted_models(view: ReportView) -> bool:
    """Return whether a model of `view` was fitted in the run, or is of an unrecorded kind."""
    kinds = view.metadata.get_design().model_kinds
    return any(kinds.get(name) in (ModelKind.FITTED, None) for name in view.results.models)
