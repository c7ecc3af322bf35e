"""Parsing of MEDS codes. Only birth and death are standardized; the rest match by pattern."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from riskbench.cohorts.ehr.demographics import SEX_LABELS, get_race_concept_id
from riskbench.cohorts.ehr.source_codes import SourceCode, normalize_vocabulary, parse_prefixed_code
from riskbench.cohorts.settings import ReaderSettings
from riskbench.data import icd

BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
IMPLIED_DEATH = "implied death"
SEX_ATTRIBUTES = ("gender", "sex")
DEMOGRAPHIC_ATTRIBUTES = (*SEX_ATTRIBUTES, "race", "ethnicity")

# The SNOMED codes are those of earlier MEDS versions, which converters still write.
_LIFE_EVENTS = {
    **dict.fromkeys((BIRTH, "BIRTH", "DOB", "SNOMED/184099003", "SNOMED/3950001"), BIRTH),
    **dict.fromkeys((DEATH, "DEATH", "SNOMED/419620001"), DEATH),
}
_VISIT = re.compile(r"(\w+_)?(VISIT|ADMISSION)/", re.I)
_DISCHARGED_DEAD = re.compile(r"\w*DISCHARGE\w*[/:]+(DIED|DEAD|EXPIRED|DEAD/EXPIRED)", re.I)
# A prefix names the source, as in MIMIC_IV_Gender/F, unless it names another person.
_ATTRIBUTE = re.compile(
    r"(?!\w*(?:PARTNER|SPOUSE|MOTHER|FATHER|[MP]ATERNAL|PARENT|FAMILY|FO?ET[AU]|INFANT|BABY|NEWBORN"
    r"|CHILD|DONOR|PROVIDER))(?:(?:DEMOGRAPHICS?|PATIENT|PERSON|STATIC)[/:]+|\w+_)?"
    r"(gender|sex|race|ethnicity)(?:[_ ]at[_ ]birth)?(?:[/:]+(.*))?",
    re.I,
)
# Diagnosis vocabularies in codes that are not otherwise recognised. Their events are counted.
_UNREAD_VOCABULARY = re.compile(
    r"(?!.*(?:PROC|PCS|FAMILY))(?P<vocabulary>(?:[^/:]+[/:]+)?(?:ICD|ICPC|CTV3|READ(?:V?2)?\b)[^/:]*)"
    r"[/:]+(?P<code>.+)",
    re.I,
)
_DIAGNOSIS = re.compile(
    r"(?P<kind>(?:(?:HOSPITAL|ED|PRIMARY|SECONDARY|INPATIENT|OUTPATIENT|ADMISSION|DISCHARGE)_)?"
    r"(?:DIAGNOS[EI]S|DIAG|DX|CONDITION(?:_OCCURRENCE)?)|(?P<fatal>CAUSE_OF_DEATH|DEATH_CAUSE))"
    r"[/:]+(?P<rest>.*)",
    re.I,
)


class PersonAttribute(NamedTuple):
    """A birth, a death or a demographic attribute.

    Attributes:
        name: `BIRTH`, `DEATH`, `IMPLIED_DEATH` or one of `DEMOGRAPHIC_ATTRIBUTES`.
        value: The attribute's value, or None if it is in the row's `text_value`.
    """

    name: str
    value: str | None = None


@dataclass(frozen=True, eq=False)
class CodeParser:
    """A memoized parser of MEDS codes.

    Attributes:
        settings: Supplies the default vocabulary.
        overrides: Attributes that the user assigns to specific codes.
        parents: The `parent_codes` of each code, from `codes.parquet`.
    """

    settings: ReaderSettings
    overrides: Mapping[str, PersonAttribute]
    parents: Mapping[str, Sequence[str]]
    _cache: dict[str, PersonAttribute | SourceCode | None] = field(default_factory=dict)

    def __call__(self, code: str) -> PersonAttribute | SourceCode | None:
        """Return the attribute or diagnosis that `code` denotes, or None for any other event."""
        if code not in self._cache:
            self._cache[code] = (
                self.overrides.get(code) or _parse_attribute(code) or self._parse_diagnosis(code)
            )
        return self._cache[code]

    def parse_with_vocabulary(
        self, code: str, vocabulary: str | None
    ) -> PersonAttribute | SourceCode | None:
        """Parse `code`, with the `vocabulary` of another column unless it states its own."""
        parsed, name = self(code), normalize_vocabulary(vocabulary, self.settings)
        if isinstance(parsed, SourceCode) and not parsed.vocabulary:
            return parsed._replace(vocabulary=name)
        # A bare revision number does not distinguish a diagnosis from a procedure.
        if parsed is None and vocabulary and not vocabulary[0].isdigit() and "/" not in code:
            return self._parse_diagnosis(f"{name}/{code}")
        return parsed

    def _parse_diagnosis(self, code: str) -> SourceCode | None:
        # A condition's end is not a second diagnosis.
        if code.lower().endswith("//end"):
            return None
        remainder = re.sub(r"(?i)//start$", "", code)
        if prefix_match := _DIAGNOSIS.fullmatch(remainder):
            remainder = prefix_match["rest"]
        label = parse_prefixed_code(remainder, self.settings)
        # PROCEDURE//ICD//9//3722 and FAMILY_HISTORY//ICD10//C50 may have a diagnosis as a parent.
        if (
            not (label and label.vocabulary in icd.REVISION_BY_VOCABULARY)
            and "ICD" not in remainder.upper()
        ):
            label = self._find_icd_parent(code) or label
        if prefix_match and not label:
            *vocabulary, text = re.split(r"/+", remainder)
            label = SourceCode(text, "/".join(vocabulary) or None)
        if not label and (parts := _UNREAD_VOCABULARY.fullmatch(remainder)):
            label = SourceCode(parts["code"], parts["vocabulary"])
        return label and label._replace(cause_of_death=bool(prefix_match and prefix_match["fatal"]))

    def _find_icd_parent(self, code: str) -> SourceCode | None:
        labels = {
            parse_prefixed_code(parent, self.settings)
            for parent in self.parents.get(code, ())
            if parent
        }
        icd_labels = [
            label for label in labels if label and label.vocabulary in icd.REVISION_BY_VOCABULARY
        ]
        return icd_labels[0] if len(icd_labels) == 1 else None


def is_visit_code(code: str) -> bool:
    """Return whether `code` denotes a visit or an admission, as `Visit/IP` does."""
    return _VISIT.match(code) is not None


def _parse_attribute(code: str) -> PersonAttribute | None:
    if (name := code.split("//")[0].upper()) in (BIRTH, DEATH):
        return PersonAttribute(name)
    if life_event := _LIFE_EVENTS.get(code.upper().replace("//", "/")):
        return PersonAttribute(life_event)
    if _DISCHARGED_DEAD.fullmatch(code):
        return PersonAttribute(IMPLIED_DEATH)
    # meds_etl writes OMOP concepts as vocabulary/concept_code.
    if parts := re.fullmatch(r"Race/+([\d.]+)", code):
        return PersonAttribute("race", get_race_concept_id(parts[1]))
    if parts := _ATTRIBUTE.fullmatch(code):
        return PersonAttribute(parts[1].lower(), parts[2])
    if parts := re.fullmatch(r"SNOMED/+(24815\d+)", code):
        return PersonAttribute("sex", parts[1]) if parts[1] in SEX_LABELS else None
    return None
