"""One person's loadings, diagnoses and hazards by age: individual-level data, never exported."""

import numpy as np
import pandas as pd

from riskbench.analyses.loadings import Loadings
from riskbench.analyses.names import Names
from riskbench.analyses.statistics import build_long_table
from riskbench.data.cohort import Cohort
from riskbench.modeling.signatures import Signatures


def one_person(
    row: int, cohort: Cohort, loadings: Loadings, signatures: Signatures, names: Names
) -> pd.DataFrame:
    """Tabulate the history of the person in cohort row `row`, whose θ `loadings` must retain.

    The columns are `quantity, name, age, value`, where `quantity` is one of:

    - `theta`, `mean_theta` and the cohort's `reference_mean_theta`, named by signature;
    - `diagnosis`, at its age, with its assigned `signature`;
    - `hazard`: the annual Σ_k θ_kt · hazard_kdt of those diseases, for the person's sex;
    - `records`, at the start and end ages of the observation period.
    """
    theta, ages = loadings.get_theta(np.array([row]))[0], signatures.ages
    diagnoses = cohort.diagnoses.take(np.array([row]))
    order = np.argsort(diagnoses.age, kind="stable")
    codes = [diagnoses.names[code_index] for code_index in diagnoses.kind[order]]
    signature_by_code = dict(
        zip(
            signatures.diseases,
            np.take(names.signatures, signatures.primary_signatures),
            strict=True,
        )
    )
    modelled_codes = [code for code in codes if code in signature_by_code]
    disease_indices = [signatures.diseases.index(code) for code in modelled_codes]
    hazards = signatures.hazards[:, disease_indices]
    if signatures.sex_factors is not None:
        hazards = hazards * signatures.sex_factors[int(cohort.is_male[row]), disease_indices, None]
    observation_period = [cohort.start_ages[row], cohort.column("end_age")[row]]
    parts = {
        "theta": build_long_table({"name": names.signatures, "age": ages}, value=theta.T),
        "mean_theta": pd.DataFrame({"name": names.signatures, "value": loadings.mean[row]}),
        "reference_mean_theta": pd.DataFrame(
            {"name": names.signatures, "value": loadings.reference.mean(0)}
        ),
        "diagnosis": pd.DataFrame(
            {
                "name": [names.diseases[code] for code in codes],
                "age": diagnoses.age[order],
                "signature": [signature_by_code.get(code) for code in codes],
            }
        ),
        "hazard": build_long_table(
            {"name": [names.diseases[code] for code in modelled_codes], "age": ages},
            value=np.einsum("tk,tdk->dt", theta, hazards),
        ),
        "records": pd.DataFrame({"name": ["begin", "end"], "age": observation_period}),
    }
    nonempty_parts = {quantity: part for quantity, part in parts.items() if len(part)}
    return pd.concat(nonempty_parts, names=["quantity"]).reset_index(level=0).reset_index(drop=True)
