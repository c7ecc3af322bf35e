"""Detection of predictions that are the same for everyone, and so cannot discriminate."""

from dataclasses import replace

import numpy as np

from riskbench.data.cohort import Cohort
from riskbench.evaluation.model_calls import Prediction

CONSTANT_RISK_REMARK = "predicts a constant within a fold, so it cannot discriminate there"
#: A few people can have equal risks by having equal features.
MIN_PREDICTION_COUNT = 10
RELATIVE_TOLERANCE = 1e-9


def flag_constant_risks(prediction: Prediction, cohort: Cohort, notes: list[str]) -> Prediction:
    """Return `prediction` with a remark on each endpoint whose risks do not vary in `cohort`.

    `prediction.risks` has one column per person of `cohort`. NaN, and people of the other sex, are
    ignored. A note for each such endpoint is appended to `notes`, unless it is there already.
    """
    remarks = list(prediction.remarks)
    predicted_indices = [
        index for index, reason in enumerate(prediction.decline_reasons) if not reason
    ]
    for index, risks in zip(predicted_indices, prediction.risks, strict=True):
        endpoint = cohort.endpoints[index]
        values = risks[endpoint.match_sex(cohort.people) & ~np.isnan(risks)]
        if len(values) < MIN_PREDICTION_COUNT:
            continue
        if np.ptp(values) <= RELATIVE_TOLERANCE * abs(values[0]):
            remarks[index] = "; ".join(filter(None, [remarks[index], CONSTANT_RISK_REMARK]))
            if (note := f"For {endpoint.name}: it {CONSTANT_RISK_REMARK}.") not in notes:
                notes.append(note)
    return replace(prediction, remarks=remarks)
