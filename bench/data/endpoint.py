"""The definition of a predicted outcome."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from riskbench.core.arrays import Bools

Sex = Literal["female", "male"]


@dataclass(frozen=True)
class Endpoint:
    """An outcome: the first diagnosis of any of `codes`.

    Attributes:
        name: The endpoint's name in results.
        codes: The case-defining codes. A final `*` is a wildcard. ICD codes have no dot: `I21*`,
            `ICD9:410*`, and `death:I25*` for a cause of death only. Built-in endpoints on ICD codes
            also have rules such as `icd:E11*` and `except:E112*`, which match no disease of the
            history.
        exclude: Codes that remove a person from the risk set if diagnosed by the window's start.
        sex: The only sex at risk, or None for both.
    """

    name: str
    codes: tuple[str, ...]
    exclude: tuple[str, ...] = ()
    sex: Sex | None = None

    def match_sex(self, people: pd.DataFrame) -> Bools:
        """Return a mask of the rows of `people` whose sex is at risk of the endpoint."""
        if self.sex is None:
            return np.ones(len(people), dtype=bool)
        return (people["sex"] == self.sex).to_numpy()


SEX_BY_LABEL = {
    **dict.fromkeys(("female", "f", "woman", "women"), "female"),
    **dict.fromkeys(("male", "m", "man", "men"), "male"),
}
