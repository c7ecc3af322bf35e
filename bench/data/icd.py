"""Parsing, normalisation and formatting of ICD codes and vocabulary names."""

import re

ICD9, ICD9CM, ICD10, ICD10CM, PHECODE = "ICD9", "ICD9CM", "ICD10", "ICD10CM", "PheCode"
REVISION_BY_VOCABULARY = {ICD9: ICD9, ICD9CM: ICD9, ICD10: ICD10, ICD10CM: ICD10}
VOCABULARY_CHOICES = "ICD9, ICD9CM, ICD10, ICD10CM or PheCode"

_VOCABULARIES = {
    **dict.fromkeys(("icd9", "9", "09", "icd09", "icd9who", "whoicd9"), ICD9),
    **dict.fromkeys(("icd9cm", "9cm"), ICD9CM),
    **dict.fromkeys(("icd10", "10", "icd10who", "whoicd10"), ICD10),
    **dict.fromkeys(("icd10cm", "10cm"), ICD10CM),
    **dict.fromkeys(("phecode", "phecodes", "phecode12", "phecodex"), PHECODE),
}
# Text allowed after a code: a filler, a dagger or an asterisk, then an optional description.
_SUFFIX_PATTERN = r"[-†*+!]*(?::?\s+(?![A-Z]?\d\d)(?=.*[A-Z]{3}).*)?"
_CODE_PATTERNS = {
    ICD9: re.compile(rf"(\d{{3}}|V\d\d|E(?:0[0-3]|[89]\d)\d)[. ]?(\d{{0,2}})X*{_SUFFIX_PATTERN}"),
    ICD10: re.compile(rf"([A-Z]\d[\dAB])(?:\.| (?=\d))?([\dA-Z]{{0,4}}){_SUFFIX_PATTERN}"),
}
# Four-digit codes that ICD-9-CM renumbered: WHO's code, and the CM code of the same meaning.
_ICD9_TO_CM = {
    "2502": "2503",  # diabetes with coma
    "2503": "2504",  # with renal manifestations
    "2504": "2505",  # with ophthalmic manifestations
    "2505": "2506",  # with neurological manifestations
    "2506": "2507",  # with peripheral circulatory disorders
    "2507": "2508",  # with other specified manifestations
    "2961": "2962",  # manic-depressive psychosis, depressed type
    "2962": "2964",  # circular type, currently manic
    "2963": "2965",  # circular type, currently depressed
    "2964": "2966",  # circular type, mixed
    "2965": "2967",  # circular type, current condition not specified
    "2966": "29680",  # other and unspecified
}


def parse_vocabulary(name: object) -> str | None:
    """Return the canonical `name`, such as `ICD10CM` for `icd-10-cm`; None if unsupported."""
    key = re.sub(r"^https?://hl7\.org/fhir/sid/|\.0$|[\W_]", "", str(name).strip().lower())
    return _VOCABULARIES.get(re.sub(r"^(icd.+?)(dx|diagnosis)?(codes?)?$", r"\1", key))


def normalize_code(code: str, vocabulary: str) -> str | None:
    """Return `code` in upper case without its dot; None if malformed for the ICD `vocabulary`."""
    match = _CODE_PATTERNS[REVISION_BY_VOCABULARY[vocabulary]].fullmatch(code.strip().upper())
    return match[1] + match[2] if match else None


def strip_filler(code: str) -> str:
    """Return a normalised `code` without trailing X characters, such as `G20` for `G20X`.

    The NHS pads three-character codes with X, and published code lists use it as a wildcard.
    """
    return code[:3] + code[3:].rstrip("X")


def is_renumbered(code: str) -> bool:
    """Return whether the ICD-9 `code` is in a subcategory whose number differs in WHO and CM."""
    return code[:4] in {number[:4] for pair in _ICD9_TO_CM.items() for number in pair}


def harmonize_code(code: str, vocabulary: str) -> str:
    """Return the ICD-9-CM code for a WHO ICD-9 `code` that CM renumbered, else `code`.

    Five-digit codes are unchanged, so billable CM codes are read correctly if stated as `ICD9`.
    """
    return _ICD9_TO_CM.get(code, code) if vocabulary == ICD9 else code


def find_matching_revisions(code: str) -> list[str]:
    """Return the revisions, of `ICD9` and `ICD10`, whose syntax `code` matches."""
    return [revision for revision in _CODE_PATTERNS if normalize_code(code, revision)]


def get_category(code: str, vocabulary: str) -> str:
    """Return the first three characters of a normalised `code`; four for an ICD-9 E code."""
    return code[: 4 if REVISION_BY_VOCABULARY[vocabulary] == ICD9 and code.startswith("E") else 3]


def format_dotted_code(code: str, vocabulary: str) -> str:
    """Return a normalised `code` with a dot after its category, such as `I21.4` for `I214`."""
    category_code = get_category(code, vocabulary)
    return f"{category_code}.{code.removeprefix(category_code)}".removesuffix(".")


def add_vocabulary_prefix(code: str, vocabulary: str) -> str:
    """Prefix an ICD-9 `code` with `ICD9:`, since `V103` and `250` exist in other vocabularies."""
    return f"{ICD9}:{code}" if REVISION_BY_VOCABULARY[vocabulary] == ICD9 else code
