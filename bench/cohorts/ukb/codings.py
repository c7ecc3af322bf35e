"""UK Biobank data codings: categorical answers, exported as numeric codes or as labels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from riskbench.core.arrays import Floats
from riskbench.io import values
from riskbench.io.dates import MONTH_NAMES
from riskbench.io.table import Table


@dataclass(frozen=True, eq=False)
class Coding:
    """A data coding.

    Attributes:
        labels: The official label of each numeric code.
        aliases: The numeric code of other accepted labels.
    """

    labels: Mapping[int, str]
    aliases: Mapping[str, float] = field(default_factory=dict)

    def parse_answer(self, answer: object) -> float:
        """Return the numeric code of `answer` (a code or a label), or NaN if it is not listed."""
        if integer_match := re.fullmatch(r"(-?\d{1,9})([.,]0+)?", str(answer).replace("−", "-")):
            return float(integer_match[1]) if int(integer_match[1]) in self.labels else np.nan
        return self._codes_by_label.get(_normalize_label(str(answer)), np.nan)

    def read_column(self, table: Table, key: str) -> Floats:
        """Return the numeric codes in column `key` of `table`, with NaN for blank cells.

        Raises:
            UserError: A cell is neither a code nor a label of this coding.
        """
        cells = values.to_categorical(table[key])
        numbers: Floats = np.array([*map(self.parse_answer, cells.categories), np.nan])[cells.codes]
        number, label = next(iter(self.labels.items()))
        table.reject_rows(
            key,
            np.isnan(numbers) & ~cells.isna(),
            "an answer that this field does not have",
            f"Keep UK Biobank's own codes or labels, such as {number} or {label!r}.",
        )
        return numbers

    @cached_property
    def _codes_by_label(self) -> dict[str, float]:
        codes_by_label = {label: float(number) for number, label in self.labels.items()}
        return {
            _normalize_label(label): code
            for label, code in {**self.aliases, **codes_by_label}.items()
        }


def _normalize_label(label: str) -> str:
    return re.sub(r"[\W_]", "", label.lower())


UNANSWERED = {-1: "Do not know", -3: "Prefer not to answer"}
#: The codes for non-response in numeric fields, by lower-case label.
NONRESPONSE_CODES = {
    label.lower(): float(n) for n, label in (UNANSWERED | {-4: "Do not remember"}).items()
}
NONE_OF_THESE = -7

MONTHS = Coding(
    {number: name.title() for number, name in enumerate(MONTH_NAMES, start=1)},
    {name[:3]: number for number, name in enumerate(MONTH_NAMES, start=1)},
)
DEATH_REPORTED = 1
LOSS_REASONS = Coding(
    {
        DEATH_REPORTED: "Death reported to UK Biobank by a relative",
        2: "NHS records indicate they are lost to follow-up",
        3: "NHS records indicate they have left the UK",
        4: "UK Biobank sources report they have left the UK",
        5: "Participant has withdrawn consent for future linkage",
    }
)
YES_OR_NO = Coding({1: "Yes", 0: "No", **UNANSWERED}, values.YES_NO)
SMOKING = Coding({2: "Current", 1: "Previous", 0: "Never", **UNANSWERED})
MEDICATIONS = Coding(
    {
        1: "Cholesterol lowering medication",
        2: "Blood pressure medication",
        3: "Insulin",
        4: "Hormone replacement therapy",
        5: "Oral contraceptive pill or minipill",
        NONE_OF_THESE: "None of the above",
        **UNANSWERED,
    }
)
ILLNESSES = Coding(
    {
        1: "Heart disease",
        2: "Stroke",
        3: "Lung cancer",
        4: "Bowel cancer",
        5: "Breast cancer",
        6: "Chronic bronchitis/emphysema",
        8: "High blood pressure",
        9: "Diabetes",
        10: "Alzheimer's disease/dementia",
        11: "Parkinson's disease",
        12: "Severe depression",
        13: "Prostate cancer",
        14: "Hip fracture",
        **{
            number - 10 * group: f"{label} (group {group})"
            for group in (1, 2)
            for number, label in (UNANSWERED | {NONE_OF_THESE: "None of the above"}).items()
        },
    }
)
ETHNICITIES = Coding(
    {
        1001: "British",
        1002: "Irish",
        1003: "Any other white background",
        2001: "White and Black Caribbean",
        2002: "White and Black African",
        2003: "White and Asian",
        2004: "Any other mixed background",
        3001: "Indian",
        3002: "Pakistani",
        3003: "Bangladeshi",
        3004: "Any other Asian background",
        4001: "Caribbean",
        4002: "African",
        4003: "Any other Black background",
        1: "White",
        2: "Mixed",
        3: "Asian or Asian British",
        4: "Black or Black British",
        5: "Chinese",
        6: "Other ethnic group",
        **UNANSWERED,
    }
)
WHITE_BRITISH = Coding({1: "Caucasian"}, {"White British": 1})
_ANCESTRIES = {
    "AFR": "African",
    "AMR": "Admixed American",
    "CSA": "Central/South Asian",
    "EAS": "East Asian",
    "EUR": "European",
    "MID": "Middle Eastern",
}
ANCESTRIES = Coding(
    dict(enumerate(_ANCESTRIES, start=1)),
    {
        label: number
        for number, (short, name) in enumerate(_ANCESTRIES.items(), start=1)
        for label in (name, f"{name} ancestry", f"{name} ({short})", f"{name} ancestry ({short})")
    },
)
CENTRES = Coding(
    {
        **{number: str(number) for number in range(11001, 11029)},
        10003: "Stockport (pilot)",
        11001: "Manchester",
        11002: "Oxford",
        11003: "Cardiff",
        11004: "Glasgow",
        11005: "Edinburgh",
        11006: "Stoke",
        11007: "Reading",
        11008: "Bury",
        11009: "Newcastle",
        11010: "Leeds",
        11011: "Bristol",
        11012: "Barts",
        11013: "Nottingham",
        11014: "Sheffield",
        11016: "Liverpool",
        11017: "Middlesborough",
        11018: "Hounslow",
        11020: "Croydon",
        11021: "Birmingham",
        11022: "Swansea",
        11023: "Wrexham",
    },
    {"Middlesbrough": 11017, "Stockport": 10003},
)
