"""A person's risk as it would have been predicted at earlier ages, while their history grew."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from riskbench.core.arrays import TIME_TOLERANCE, Floats
from riskbench.core.validation import validate_number
from riskbench.data.cohort import Cohort
from riskbench.data.history import History
from riskbench.data.measurement_features import select_measurement_names, summarize_measurements
from riskbench.data.units import UNIT_PAIRS, get_primary_name
from riskbench.explanation.people import PreparedModel, repeat_history
from riskbench.modeling.model import Context, RiskModel

COLUMNS = ["id", "endpoint", "horizon", "age", "risk", "new_diagnoses"]
STEP_YEARS = 0.25
#: Risk is also predicted this long before each record, so that its jump is visible.
JUMP_YEARS = 1e-3


def predict_over_time(
    model: RiskModel,
    cohort: Cohort,
    horizons: Sequence[float] = (1, 10),
    endpoints: Sequence[str] | None = None,
    years: float = 10,
    context: Context | None = None,
    label: str | None = None,
) -> pd.DataFrame:
    """Predict each risk of `riskbench.predict` at earlier ages, from the records up to each age.

    Covariates keep their values in `cohort.people`, unless they are also repeated measurements.
    Those have the latest value at each age, and are missing before the first.

    Args:
        model: A saved fit or a fixed score.
        cohort: At most `MAX_PEOPLE` people. They need no follow-up.
        horizons: The prediction horizons, in years.
        endpoints: The names of the endpoints. None selects all.
        years: How far to go back from `recruitment_age`, though not before `start_age`.
        context: The seed, device and handling of death.
        label: The model's name in error messages.

    Returns:
        The columns `id, endpoint, horizon, age, risk, new_diagnoses`, every quarter of a year and
            around each record. The last age has the risk of `predict`. `new_diagnoses` lists the
            codes that were first recorded at that age.

    Raises:
        UserError: As for `explain`.
    """
    validate_number("years", years, 0, 100)
    prepared = PreparedModel.from_settings(model, cohort, horizons, endpoints, context, label)
    tables, measurement_inputs = [], model.describe().measurements or ()
    for person, indices in prepared.iter_people():
        ages, diagnoses = _list_ages(person, years), person.diagnoses
        codes = np.array(diagnoses.names, object)[diagnoses.kind]
        new_codes = [
            "; ".join(sorted(codes[np.abs(diagnoses.age - age) <= TIME_TOLERANCE])) for age in ages
        ]
        table = prepared.label_rows(person, indices, len(ages))
        history = _rewind_history(person, ages, measurement_inputs)
        tables.append(
            table.assign(
                age=np.tile(ages, len(indices[0])),
                risk=prepared.predict_risks(history, indices).ravel(),
                new_diagnoses=new_codes * len(indices[0]),
            )
        )
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)


def _list_ages(person: History, years: float) -> Floats:
    last_age = person.age[0]
    record_ages = np.concatenate([person.diagnoses.age, person.measurements.age, [last_age]])
    first_age = np.nanmax([last_age - years, person.people["start_age"].iloc[0], 0])
    grid = last_age - np.arange(0, years + TIME_TOLERANCE, STEP_YEARS)
    ages = np.unique(np.concatenate([grid, record_ages, record_ages - JUMP_YEARS]))
    return ages[(ages >= first_age - TIME_TOLERANCE) & (ages <= last_age)]


def _rewind_history(person: History, ages: Floats, measurement_inputs: Sequence[str]) -> History:
    """Return the history of one `person` at each of `ages`, as if recruited then.

    `measurement_inputs` are the names that the model reads from the repeated measurements. It
    would take a people column of such a name for a further value, so that column is left missing.
    """
    history, is_last = repeat_history(person, len(ages)), ages == person.age[0]
    people = history.people.assign(recruitment_age=ages)
    history = replace(
        history,
        people=people[["recruitment_age"]],
        diagnoses=history.diagnoses.truncate_at(ages),
        onsets=history.onsets.truncate_at(ages),
        measurements=history.measurements.truncate_at(ages),
    )
    repeated = select_measurement_names("*", person.measurements.drop_unused_names().names)
    latest = dict(zip(repeated, summarize_measurements(history, repeated).latest.T, strict=True))
    for column in people.columns:
        if (name := get_primary_name(column)) in latest:
            earlier = np.full(len(ages), np.nan) if name in measurement_inputs else latest[name]
            if column != name:
                earlier = (earlier - UNIT_PAIRS[name].shift) / UNIT_PAIRS[name].factor
            people[column] = people[column].where(is_last, earlier)
    return replace(history, people=people)
