"""The models' descriptions and the endpoints' codes that a report stores, and their redaction."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from riskbench.cohorts.coding.codes import has_phecode_form
from riskbench.cohorts.coding.endpoint_codes import (
    ANY_PHECODE,
    DEATH_PREFIX,
    ICD_EXCEPT,
    ICD_INCLUDE,
)
from riskbench.data import icd
from riskbench.disclosure.redaction import SENTENCE_END, TOKEN, WITHHELD, Redactor
from riskbench.disclosure.rules import DisclosureRule
from riskbench.modeling.specification import ModelDescription
from riskbench.report.characteristics import COLUMN_GROUP_PREFIXES

if TYPE_CHECKING:
    from riskbench.data.cohort import Cohort, CohortSource

#: The group of the codes that are in no standard vocabulary, and so can come only from the data.
LOCAL_CODES = ""
RULE_LABELS = {
    ICD_INCLUDE: "{}",
    "": "{}",
    ICD_EXCEPT: "Except {}",
    DEATH_PREFIX: "Cause of death, {}",
}
ICD_LABELS = {f"{icd.ICD9}:": "ICD-9", f"{icd.ICD9CM}:": "ICD-9-CM"}
ICD10_PATTERN = re.compile(r"[A-Z]\d\w*\*")
#: A unit or a pair of abbreviations, such as mg/dL or ACC/AHA, which is not a path.
SLASHED_TERM = re.compile(r"[^\W_]{1,9}/[^\W_]{1,6}")
#: The year that ends a citation, as in (Goff et al., Circulation 2014). Many cohorts have that id.
CITATION_YEAR = re.compile(r"(et al\.[^()\d]*)(?:19|20)\d\d(?=[);,])")
PEOPLE_COUNT = re.compile(
    r"\b(?:\d[\d,]*|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|twenty) "
    r"(?:\w+ )?(?:persons?|people|participants?|patients?|individuals?|(?:wo)?m[ae]n|cases?|"
    r"events?|controls?|rows?|deaths?)(?![\w-])|\bn ?= ?\d",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ModelSummary:
    """A `ModelDescription` that names no diagnosis code. For the predictors, None means not stated.

    Attributes:
        method: The model's own sentences for Methods.
        covariates: The cohort's columns that it reads. Each of a family is named as in `prs_*`.
        codes: The number of diagnosis codes that it reads.
        measurements: The repeated measurements that it reads.
        unnamed: The number of further covariates and measurements, whose names are withheld.
    """

    method: str = ""
    covariates: list[str] | None = None
    codes: int | None = None
    measurements: list[str] | None = None
    unnamed: int = 0

    @property
    def states_predictors(self) -> bool:
        """Whether any kind of predictor is stated."""
        return (self.covariates, self.codes, self.measurements) != (None, None, None)

    def select_names(self, covariates: Collection[str], measurements: Collection[str]) -> Self:
        """Return a copy that names only these predictors, and counts the others in `unnamed`."""
        named = replace(
            self,
            covariates=self.covariates and [name for name in self.covariates if name in covariates],
            measurements=self.measurements
            and [name for name in self.measurements if name in measurements],
        )
        return replace(named, unnamed=self.unnamed + self._count_names() - named._count_names())

    def _count_names(self) -> int:
        return len(self.covariates or ()) + len(self.measurements or ())


@dataclass(frozen=True)
class EndpointDefinition:
    """An `Endpoint`, with its `codes` and `exclude` codes by group, such as "Except ICD-10".

    In the group `LOCAL_CODES`, None is a code that is withheld.
    """

    codes: dict[str, list[str | None]]
    exclude: dict[str, list[str | None]]
    sex: str | None


@dataclass(frozen=True)
class Specification:
    """What Methods says about a run's `models` and `endpoints`, by name.

    `people_by_code` and `people_by_measurement` have exact counts, which `redact_names` removes.
    """

    models: dict[str, ModelSummary] = field(default_factory=dict)
    endpoints: dict[str, EndpointDefinition] = field(default_factory=dict)
    people_by_code: dict[str, int] = field(default_factory=dict)
    people_by_measurement: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_run(cls, cohort: "Cohort", descriptions: Mapping[str, ModelDescription]) -> Self:
        """Return the exact specification of a run on `cohort`, whose models gave `descriptions`."""
        people_by_measurement = dict(
            zip(cohort.measurements.names, cohort.measurements.count_people().tolist(), strict=True)
        )
        columns = {"sex", *cohort.baseline_columns}
        models = {
            name: _summarize_model(description, columns, people_by_measurement)
            for name, description in descriptions.items()
        }
        endpoints = {
            endpoint.name: EndpointDefinition(
                _group_codes(endpoint.codes, cohort.source),
                _group_codes(endpoint.exclude, cohort.source),
                endpoint.sex,
            )
            for endpoint in cohort.endpoints
        }
        counts = dict(
            zip(cohort.diagnoses.names, cohort.diagnoses.count_people().tolist(), strict=True)
        )
        people_by_code = {
            code: max((n for name, n in counts.items() if name.startswith(code[:-1])), default=0)
            if code.endswith("*")
            else counts.get(code, 0)
            for definition in endpoints.values()
            for groups in (definition.codes, definition.exclude)
            for code in filter(None, groups.get(LOCAL_CODES, ()))
        }
        return cls(models, endpoints, people_by_code, people_by_measurement)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Invert `to_record`. An empty `record` is that of a run that stored none."""
        if not record:
            return cls()
        models = {name: ModelSummary(**fields) for name, fields in record["models"].items()}
        endpoints = {name: EndpointDefinition(**f) for name, f in record["endpoints"].items()}
        return cls(**{**record, "models": models, "endpoints": endpoints})

    def to_record(self) -> dict[str, Any]:
        """Return the specification as JSON-serializable values."""
        return asdict(self)

    def has_all_codes(self, endpoints: Collection[str]) -> bool:
        """Return whether each of `endpoints` has a definition, of which no code is withheld."""
        return all(
            (entry := self.endpoints.get(name)) is not None
            and None not in [*entry.codes.get(LOCAL_CODES, ()), *entry.exclude.get(LOCAL_CODES, ())]
            for name in endpoints
        )

    def redact_names(
        self, rule: DisclosureRule, redactor: Redactor, endpoints: Collection[str]
    ) -> Self:
        """Return the exportable specification, with the definitions of `endpoints` only.

        Rare measurements and local codes are not named, nor are the private terms of `redactor`.
        """
        measurements = {
            name
            for name, count in self.people_by_measurement.items()
            if not rule.is_rare(count) and name not in redactor.private_terms
        }
        models = {
            name: replace(model, method=_redact_method(model.method, redactor)).select_names(
                set(model.covariates or ()).difference(redactor.private_terms), measurements
            )
            for name, model in self.models.items()
        }
        rare_codes = {code for code, count in self.people_by_code.items() if rule.is_rare(count)}

        def redact_codes(groups: dict[str, list[str | None]]) -> dict[str, list[str | None]]:
            if LOCAL_CODES not in groups:
                return groups
            # The position of a code in the sorted list would be a clue to its name.
            common = [code for code in groups[LOCAL_CODES] if code not in rare_codes]
            withheld = [None] * (len(groups[LOCAL_CODES]) - len(common))
            return {**groups, LOCAL_CODES: [*common, *withheld]}

        definitions = {
            name: replace(
                entry, codes=redact_codes(entry.codes), exclude=redact_codes(entry.exclude)
            )
            for name, entry in self.endpoints.items()
            if name in endpoints
        }
        return type(self)(models, definitions)


def list_method_texts(descriptions: Mapping[str, ModelDescription]) -> list[str]:
    """Return the texts of `descriptions` to search for a cohort's ids and rare names."""
    return [CITATION_YEAR.sub(r"\1", entry.method) for entry in descriptions.values()]


def _summarize_model(
    description: ModelDescription, columns: Collection[str], measurement_names: Collection[str]
) -> ModelSummary:
    """Summarise `description`, naming only the cohort's `columns` and `measurement_names`."""
    covariates, codes, measurements = (
        None if names is None else list(dict.fromkeys(names))
        for names in (description.covariates, description.codes, description.measurements)
    )
    code_count = None if codes is None else len(codes)
    summary = ModelSummary(
        " ".join(description.method.split()), covariates, code_count, measurements
    ).select_names(columns, measurement_names)
    families = summary.covariates and [
        next((f"{prefix}*" for prefix in COLUMN_GROUP_PREFIXES if name.startswith(prefix)), name)
        for name in summary.covariates
    ]
    return replace(summary, covariates=families)


def _group_codes(patterns: Sequence[str], source: "CohortSource") -> dict[str, list[str | None]]:
    """Return the `patterns` that select records, by rule and vocabulary, without those markers."""
    has_icd_rules = any(pattern.startswith(ICD_INCLUDE) for pattern in patterns)
    rule_markers = (ICD_INCLUDE, ICD_EXCEPT, DEATH_PREFIX, ANY_PHECODE)
    entries = []
    for pattern in patterns:
        rule = next((marker for marker in rule_markers if pattern.startswith(marker)), "")
        code = pattern.removeprefix(rule)
        revision = next((marker for marker in ICD_LABELS if code.startswith(marker)), "")
        # Beside ICD rules, a plain code only names a disease of the history.
        if has_icd_rules and not rule:
            continue
        if revision:
            vocabulary, code = ICD_LABELS[revision], code.removeprefix(revision)
        elif rule == ANY_PHECODE or (source.phecodes and has_phecode_form(code.rstrip("*"))):
            vocabulary, rule = "PheCode", rule.removeprefix(ANY_PHECODE)
        elif (has_icd_rules or source.icd_chapters) and ICD10_PATTERN.fullmatch(code):
            vocabulary = "ICD-10"
        else:
            vocabulary, rule, code = LOCAL_CODES, "", pattern
        order = list(RULE_LABELS).index(rule)
        entries.append((order, RULE_LABELS[rule].format(vocabulary), code))
    groups: dict[str, list[str | None]] = {}
    for _, label, code in sorted(entries):
        groups.setdefault(label, []).append(code)
    return groups


def _redact_method(method: str, redactor: Redactor) -> str:
    """Return `method` without any id, path, private term or number of people.

    Unlike a note, it keeps its other numbers, which are settings such as a number of layers.
    """
    tokens = (token.rstrip(".") for token in TOKEN.findall(method))
    public_terms = {*redactor.public_terms, *filter(SLASHED_TERM.fullmatch, tokens)}
    if redactor.hides_counts:
        parts = SENTENCE_END.split(method)
        method = "".join(
            f"{WITHHELD.capitalize()}{'.' * part.endswith('.')}"
            if PEOPLE_COUNT.search(part)
            else part
            for part in parts
        )
    return replace(redactor, hides_counts=False, public_terms=public_terms).redact_text(method)
