"""Catalogue of the UK Biobank fields that are read. `data/README.md` credits the source."""

import csv
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from importlib.resources import files

from riskbench.cohorts.ukb import codings
from riskbench.cohorts.ukb.codings import Coding


class FieldKind(Enum):
    """The value type of a field, which determines how its cells are decoded."""

    SEX = auto()
    #: A non-negative quantity. Negative values encode non-response.
    AMOUNT = auto()
    NUMBER = auto()
    ANSWER = auto()
    DATE = auto()
    #: A laboratory's reason for giving no number, such as `<6.7`.
    FLAG = auto()
    # The remaining kinds are multi-valued and sparse.
    ANSWERS = auto()
    ICD9 = auto()
    ICD10 = auto()
    DATES = auto()


MULTI_VALUED = (FieldKind.ANSWERS, FieldKind.ICD9, FieldKind.ICD10, FieldKind.DATES)
RECRUITMENT = range(1)
#: The repeat assessment, the imaging visit and the repeat imaging visit.
LATER_VISITS = range(1, 4)


@dataclass(frozen=True, eq=False)
class Field:
    """A UK Biobank data field.

    Attributes:
        id: The field id.
        title: The catalogue title.
        kind: The value type.
        instances: Instance indices in Research Analysis Platform (RAP) column names, if any.
            `RECRUITMENT` means that other instances are later visits: see `select_visit`.
        arrays: Array indices in RAP column names. None for a scalar, or a list in one cell.
        coding: The data coding of a categorical field.
        visit: The index of the visit whose columns this object denotes. 0 is recruitment.
    """

    id: int
    title: str
    kind: FieldKind
    instances: range | None = None
    arrays: range | None = None
    coding: Coding | None = None
    visit: int = 0

    def __str__(self) -> str:
        return f"field {self.id} ({self.title})"

    @property
    def has_record_instances(self) -> bool:
        """Whether the instances are registry records rather than visits."""
        return self.instances not in (None, RECRUITMENT)

    def list_rap_columns(self) -> list[str]:
        """Return the field's RAP column names, such as `p4080_i0_a1`."""
        instances = [f"_i{number + self.visit}" for number in self.instances or ()] or [""]
        arrays = [f"_a{number}" for number in self.arrays or ()] or [""]
        return [f"p{self.id}{instance}{array}" for instance in instances for array in arrays]


@cache
def select_visit(field: Field, visit: int) -> Field:
    """Return `field` at the visit with index `visit`; the same object for equal arguments."""
    return replace(field, visit=visit) if visit else field


def _make_amount_field(field_id: int, title: str, arrays: range | None = None) -> Field:
    return Field(field_id, title, FieldKind.AMOUNT, RECRUITMENT, arrays)


def _make_coded_field(
    field_id: int, title: str, coding: Coding, kind: FieldKind = FieldKind.ANSWER
) -> Field:
    return Field(field_id, title, kind, RECRUITMENT, coding=coding)


SEX = Field(31, "Sex", FieldKind.SEX)
BIRTH_YEAR = Field(34, "Year of birth", FieldKind.AMOUNT)
BIRTH_MONTH = Field(52, "Month of birth", FieldKind.ANSWER, coding=codings.MONTHS)
VISIT = Field(53, "Date of attending assessment centre", FieldKind.DATE, RECRUITMENT)
CENTRE = _make_coded_field(54, "UK Biobank assessment centre", codings.CENTRES)
LOSS_REASON = Field(190, "Reason lost to follow-up", FieldKind.ANSWER, coding=codings.LOSS_REASONS)
LOST_TO_FOLLOW_UP = Field(191, "Date lost to follow-up", FieldKind.DATE)
DEATH = Field(40000, "Date of death", FieldKind.DATES, range(2))

CAUSE = Field(40001, "Underlying (primary) cause of death: ICD10", FieldKind.ICD10, range(2))
OTHER_CAUSES = Field(
    40002, "Contributory (secondary) causes of death: ICD10", FieldKind.ICD10, range(2), range(15)
)
CANCER_DATES = Field(40005, "Date of cancer diagnosis", FieldKind.DATES, range(22))
CANCER_10 = Field(40006, "Type of cancer: ICD10", FieldKind.ICD10, range(22))
CANCER_9 = Field(40013, "Type of cancer: ICD9", FieldKind.ICD9, range(15))
_FIRST_DIAGNOSIS_TITLE = "Date of first in-patient diagnosis - "
HOSPITAL_10 = Field(41270, "Diagnoses - ICD10", FieldKind.ICD10)
HOSPITAL_10_DATES = Field(
    41280, _FIRST_DIAGNOSIS_TITLE + "ICD10", FieldKind.DATES, arrays=range(259)
)
HOSPITAL_9 = Field(41271, "Diagnoses - ICD9", FieldKind.ICD9)
HOSPITAL_9_DATES = Field(41281, _FIRST_DIAGNOSIS_TITLE + "ICD9", FieldKind.DATES, arrays=range(47))
MAIN_10 = Field(41202, "Diagnoses - main ICD10", FieldKind.ICD10)
MAIN_10_DATES = Field(
    41262, _FIRST_DIAGNOSIS_TITLE + "main ICD10", FieldKind.DATES, arrays=range(85)
)
MAIN_9 = Field(41203, "Diagnoses - main ICD9", FieldKind.ICD9)
MAIN_9_DATES = Field(41263, _FIRST_DIAGNOSIS_TITLE + "main ICD9", FieldKind.DATES, arrays=range(28))
#: A pseudo-field whose arrays are the first-occurrence date fields.
FIRST_OCCURRENCES = Field(130000, "First occurrences", FieldKind.DATES)

ETHNICITY = _make_coded_field(21000, "Ethnic background", codings.ETHNICITIES)
ANCESTRY = Field(30079, "Genomic ancestry", FieldKind.ANSWER, coding=codings.ANCESTRIES)
WHITE_BRITISH = Field(
    22006, "Genetic ethnic grouping", FieldKind.ANSWER, coding=codings.WHITE_BRITISH
)
PCS = Field(22009, "Genetic principal components", FieldKind.NUMBER, arrays=range(1, 41))
_PRS_FIELD_IDS = {
    **{"AAM": 26202, "AMD": 26204, "AD": 26206, "AST": 26210, "AF": 26212, "BD": 26214},
    **{"BMI": 26216, "CRC": 26218, "BC": 26220, "CVD": 26223, "CED": 26225, "CAD": 26227},
    **{"CD": 26229, "EOC": 26232, "EBMDT": 26234, "HBA1C_DF": 26238, "HEIGHT": 26240},
    **{"HDL": 26242, "HT": 26244, "IOP": 26246, "ISS": 26248, "LDL_SF": 26250, "MEL": 26252},
    **{"MS": 26254, "OP": 26258, "PD": 26260, "POAG": 26265, "PC": 26267, "PSO": 26269},
    **{"RA": 26273, "SCZ": 26275, "SLE": 26278, "T1D": 26283, "T2D": 26285, "UC": 26287},
    **{"VTE": 26289, "RHR": 21150, "TCH": 21151, "TTG": 21152},
}
PRS = {
    name.lower(): Field(number, f"Standard PRS ({name})", FieldKind.NUMBER)
    for name, number in _PRS_FIELD_IDS.items()
}
#: The 36 scores of the ALADYNOULLI paper, in the column order of its `G`.
PAPER_PRS = tuple(name for name in PRS if name not in ("rhr", "tch", "ttg"))

FATHER = _make_coded_field(20107, "Illnesses of father", codings.ILLNESSES, FieldKind.ANSWERS)
MOTHER = _make_coded_field(20110, "Illnesses of mother", codings.ILLNESSES, FieldKind.ANSWERS)
SIBLINGS = _make_coded_field(20111, "Illnesses of siblings", codings.ILLNESSES, FieldKind.ANSWERS)

PRESSURE = _make_amount_field(4080, "Systolic blood pressure, automated reading", range(2))
MANUAL_PRESSURE = _make_amount_field(93, "Systolic blood pressure, manual reading", range(2))
#: Fields copied unchanged to people columns, whose names state the unit.
MEASUREMENTS = {
    "bmi": _make_amount_field(21001, "Body mass index (BMI)"),
    "total_chol_mmoll": _make_amount_field(30690, "Cholesterol"),
    "hdl_mmoll": _make_amount_field(30760, "HDL cholesterol"),
    "creatinine_umoll": _make_amount_field(30700, "Creatinine"),
    "hba1c_mmol_mol": _make_amount_field(30750, "Glycated haemoglobin (HbA1c)"),
    "age_menarche": _make_amount_field(2714, "Age when periods started (menarche)"),
}
ALBUMIN = _make_amount_field(30500, "Microalbumin in urine")
ALBUMIN_FLAG = Field(30505, "Microalbumin in urine result flag", FieldKind.FLAG, RECRUITMENT)
URINE_CREATININE = _make_amount_field(30510, "Creatinine (enzymatic) in urine")
SMOKING = _make_coded_field(20116, "Smoking status", codings.SMOKING)
DIABETES = _make_coded_field(2443, "Diabetes diagnosed by doctor", codings.YES_OR_NO)
MEDICATIONS = (
    _make_coded_field(
        6177,
        "Medication for cholesterol, blood pressure or diabetes",
        codings.MEDICATIONS,
        FieldKind.ANSWERS,
    ),
    _make_coded_field(
        6153,
        "Medication for cholesterol, blood pressure, diabetes, or take exogenous hormones",
        codings.MEDICATIONS,
        FieldKind.ANSWERS,
    ),
)
BIRTHS = _make_amount_field(2734, "Number of live births")
FIRST_BIRTH = _make_amount_field(2754, "Age at first live birth")
ONLY_BIRTH = _make_amount_field(3872, "Age of primiparous women at birth of child")

ESSENTIAL = (SEX, BIRTH_YEAR, BIRTH_MONTH, VISIT, CENTRE)
FOLLOW_UP = (LOSS_REASON, LOST_TO_FOLLOW_UP, DEATH)
#: The fields of each source of diagnoses.
SOURCES = {
    "hospital": (HOSPITAL_10, HOSPITAL_10_DATES, HOSPITAL_9, HOSPITAL_9_DATES),
    "death": (CAUSE,),
    "contributory": (OTHER_CAUSES,),
    "cancer": (CANCER_10, CANCER_9, CANCER_DATES),
    "first_occurrences": (FIRST_OCCURRENCES,),
}
#: Main-diagnosis fields, the fallback for a hospital field that the export lacks.
MAIN_ONLY = {HOSPITAL_10: (MAIN_10, MAIN_10_DATES), HOSPITAL_9: (MAIN_9, MAIN_9_DATES)}
_VISIT_FIELDS = (
    *(PRESSURE, MANUAL_PRESSURE, *MEASUREMENTS.values(), ALBUMIN, ALBUMIN_FLAG, URINE_CREATININE),
    *(SMOKING, DIABETES, *MEDICATIONS, BIRTHS, FIRST_BIRTH, ONLY_BIRTH),
)
BASELINE = (
    *(ETHNICITY, ANCESTRY, WHITE_BRITISH, PCS, *PRS.values(), FATHER, MOTHER, SIBLINGS),
    *_VISIT_FIELDS,
)
# Blood and urine were assayed only at recruitment and at the repeat assessment.
_ASSAYS = (
    *(MEASUREMENTS[name] for name in MEASUREMENTS if name not in ("bmi", "age_menarche")),
    *(ALBUMIN, ALBUMIN_FLAG, URINE_CREATININE),
)
#: The fields that are read at later visits, once for each visit that has them.
REPEATED = tuple(
    select_visit(field, visit)
    for field in (VISIT, MOTHER, SIBLINGS, *_VISIT_FIELDS)
    for visit in (LATER_VISITS[:1] if field in _ASSAYS else LATER_VISITS)
)
BY_ID = {
    field.id: field
    for group in (ESSENTIAL, FOLLOW_UP, *SOURCES.values(), *MAIN_ONLY.values(), BASELINE)
    for field in group
}


@cache
def load_first_occurrence_codes() -> dict[int, str]:
    """Return the ICD-10 code of each first-occurrence date field, by field id."""
    text = (files("riskbench.cohorts.ukb") / "data/first_occurrences.csv").read_text("utf-8")
    return {int(row["field"]): row["code"] for row in csv.DictReader(text.splitlines())}


def list_export_fields(with_first_occurrences: bool = False) -> list[Field]:
    """Return the fields that a user should export, sorted by id and visit."""
    diagnosis_fields = [field for group in SOURCES.values() for field in group]
    export_fields = [*ESSENTIAL, *FOLLOW_UP, *diagnosis_fields, *BASELINE, *REPEATED]
    export_fields.remove(FIRST_OCCURRENCES)
    if with_first_occurrences:
        export_fields += [
            Field(field_id, f"Date {code} first reported", FieldKind.DATE)
            for field_id, code in load_first_occurrence_codes().items()
        ]
    return sorted(export_fields, key=lambda field: (field.id, field.visit))
