"""An endpoints table that states exclusions outside its column `role`."""

import pandas as pd
import pytest

from riskbench import UserError
from riskbench.cohorts.tables import from_tables

PEOPLE = pd.DataFrame({"id": [1], "sex": "F", "recruitment_age": 50, "end_age": 60, "died": False})
DIAGNOSES = pd.DataFrame({"id": [1], "code": "I252", "age": 55})
ENDPOINTS = pd.DataFrame({"endpoint": "MI", "code": ["I21", "I252"]})


@pytest.mark.parametrize(
    "column",
    [{"exclude": [False, True]}, {"Is Excluded": [0, 1]}, {"exclusion_codes": ["I22", None]}],
)
def test_exclusion_column_is_rejected(column):
    with pytest.raises(UserError, match="1 row with an exclusion outside the column 'role'"):
        from_tables(PEOPLE, DIAGNOSES, ENDPOINTS.assign(**column))


@pytest.mark.parametrize("cells", [[False, False], ["No", None], [0.0, None]])
def test_column_without_exclusions_is_accepted(cells):
    cohort = from_tables(PEOPLE, DIAGNOSES, ENDPOINTS.assign(exclude=cells))
    assert cohort.endpoints[0].codes == ("I21", "I252")
