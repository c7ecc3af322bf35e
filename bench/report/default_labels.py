"""The default display names of built-in models, tasks, endpoints, variables and levels."""

import re
from collections.abc import Mapping
from typing import Any

MODEL_LABELS = {
    "aladynoulli": "ALADYNOULLI",
    "aladynoulli_no_pcs": "ALADYNOULLI without PCs",
    "aladynoulli_paper": "ALADYNOULLI (published method)",
    "aladynoulli_paper_30_to_81": "ALADYNOULLI (published method, ages 30 to 81)",
    "aladynoulli_unweighted": "ALADYNOULLI (unweighted)",
    "classifier": "Classifier",
    "cox": "Cox",
    "cox_history": "Cox with history",
    "cox_pcs": "Cox with PCs",
    "cox_unweighted": "Cox (unweighted)",
    "external": "External model",
    "gail": "Gail",
    "lifelines": "lifelines model",
    "oracle": "Oracle",
    "pce": "PCE",
    "prevent": "PREVENT",
    "qrisk3": "QRISK3",
    "saved": "Saved fit",
    "sksurv": "scikit-survival model",
    "stacked": "Stacked model",
    "transformer": "Transformer",
    "tuned": "Tuned model",
}
ENDPOINT_LABELS = {
    "All_Cancers": "All cancers",
    "Atrial_Fib": "Atrial fibrillation",
    "Bipolar_Disorder": "Bipolar disorder",
    "Bladder_Cancer": "Bladder cancer",
    "Breast_Cancer": "Breast cancer",
    "CKD": "Chronic kidney disease",
    "Colorectal_Cancer": "Colorectal cancer",
    "Crohns_Disease": "Crohn's disease",
    "Hard_ASCVD": "Hard ASCVD",
    "Heart_Failure": "Heart failure",
    "Invasive_Breast_Cancer": "Invasive breast cancer",
    "Lung_Cancer": "Lung cancer",
    "Multiple_Sclerosis": "Multiple sclerosis",
    "Parkinsons": "Parkinson's disease",
    "Prostate_Cancer": "Prostate cancer",
    "Rheumatoid_Arthritis": "Rheumatoid arthritis",
    "Secondary_Cancer": "Secondary cancer",
    "Thyroid_Disorders": "Thyroid disorders",
    "Ulcerative_Colitis": "Ulcerative colitis",
    # The NAFLD cohort.
    "afib": "Atrial fibrillation",
    "ang/isc": "Angina or ischaemia",
    "cardiac arrest": "Cardiac arrest",
    "diabetes": "Diabetes",
    "dyslipidemia": "Dyslipidaemia",
    "heart failure": "Heart failure",
    "htn": "Hypertension",
    "MI": "Myocardial infarction",
    "stroke": "Stroke",
}
VARIABLE_LABELS = {
    "Age at recruitment": "Age at recruitment (years)",
    "Diagnoses before it": "Diagnoses before recruitment",
    "Died": "Died during follow-up",
    "Years of follow-up": "Follow-up (years)",
    "Years of records before it": "Records before recruitment (years)",
    "age_first_birth": "Age at first live birth (years)",
    "age_menarche": "Age at menarche (years)",
    "ancestry": "Ancestry",
    "bmi": "BMI (kg/m²)",
    "bp_treated": "Antihypertensive treatment",
    "creatinine_mgdl": "Creatinine (mg/dL)",
    "creatinine_umoll": "Creatinine (µmol/L)",
    "dbp_mmhg": "Diastolic blood pressure (mmHg)",
    "diabetes": "Diabetes",
    "egfr": "eGFR (mL/min/1.73 m²)",
    "family_history_*": "Family history",
    "fib4": "FIB-4 index",
    "hba1c_mmol_mol": "HbA1c (mmol/mol)",
    "hba1c_pct": "HbA1c (%)",
    "hdl_mgdl": "HDL cholesterol (mg/dL)",
    "hdl_mmoll": "HDL cholesterol (mmol/L)",
    "hyperplasia": "Atypical hyperplasia",
    "n_biopsies": "Breast biopsies",
    "n_relatives": "First-degree relatives with breast cancer",
    "pc_*": "Genetic principal components",
    "prs_*": "Polygenic scores",
    "race": "Race",
    "recruitment_age": "Age at recruitment",
    "sbp_mmhg": "Systolic blood pressure (mmHg)",
    "sdi_decile": "Social deprivation index (decile)",
    "sex": "Sex",
    "smoker": "Current smoker",
    "statin": "Statin treatment",
    "total_chol_mgdl": "Total cholesterol (mg/dL)",
    "total_chol_mmoll": "Total cholesterol (mmol/L)",
    "uacr_mg_g": "Urine albumin-creatinine ratio (mg/g)",
    "uacr_mg_mmol": "Urine albumin-creatinine ratio (mg/mmol)",
}
LEVEL_LABELS = {
    "east_asian": "East Asian",
    "other_asian": "Other Asian",
    "south_asian": "South Asian",
}
#: Ends the name of the variable for a repeated measurement's latest value at recruitment.
LATEST_SUFFIX = ":latest"


def label_endpoint(name: str, qualified_names: Mapping[str, str]) -> str:
    """Return the label of an endpoint, with the qualifier that `qualified_names` appends to it."""
    return ENDPOINT_LABELS.get(name, name) + qualified_names.get(name, name).removeprefix(name)


def label_variable(name: str) -> str:
    """Return the label of a people column, or of a row of the baseline characteristics."""
    column = name.removesuffix(LATEST_SUFFIX)
    return VARIABLE_LABELS.get(column, column) + ", latest" * (column != name)


def label_level(level: str) -> str:
    """Return the label of a variable's `level`. Lowercase words get sentence case."""
    is_words = re.fullmatch("[a-z]+([ _][a-z]+)*", level)
    return LEVEL_LABELS.get(level, level.replace("_", " ").capitalize() if is_words else level)


def label_task(name: str, tasks: Mapping[str, Mapping[str, Any]]) -> str:
    """Return the label of a task, or of a summary across landmarks, from `RunMetadata.tasks`."""
    if name not in tasks:
        protocol, _, statistic = name.rpartition("_")
        subject = "1-year risk" if protocol == "dynamic" else protocol
        return f"{subject}, {statistic} across landmarks"
    cutoff, start, stop = (tasks[name][key] for key in ("cutoff", "start", "stop"))
    risk = f"{stop - start:g}-year risk"
    match tasks[name]["protocol"]:
        case "recruitment":
            return risk
        case "static":
            return f"1-year risk, {stop:g}-year outcome"
        case "dynamic":
            return f"{risk} at year {start:g}"
        case "rolling":
            return f"Rolling {risk}"
        case "washout_months":
            return f"{risk}, {-12 * cutoff:g}-month washout"
        case "washout_first_year":
            return f"Risk from year {start:g} to {stop:g}"
        case "washout_years":
            washout = f"{start - cutoff:g}-year" if start > cutoff else "no"
            return f"{risk} at year {start:g}, {washout} washout"
    return name
