"""Quotes the values of text settings, so that Hydra does not parse `2024_01` as 202401."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

#: The settings that are paths, names or codes. Each item is a glob pattern for the start of a key,
#: and the space-separated names that complete it.
TEXT_SETTINGS = {
    "": "save_tables strata",
    "*.": "path dir subdir directory folder file",
    "hydra.": "job.name output_subdir launcher.submitit_folder",
    "*cohort.": (
        "join endpoints recruitment_table phecode_maps diagnoses y e g people codes covariates "
        "female_code male_code measurement_map numeric_codes"
    ),
    "*eligibility.": "withdrawn",
    "report.": "reference labels.*",
    "weights.": "reference variables",
    "split.": "column",
    "models.": "lifelines.codes sksurv.codes saved.unrecorded external.model *.diabetes_codes",
    "analyses.": "diseases event person carriers groups withhold",
    "genetics.": (
        "genotypes samples array exclude covariates genes ld_scores ld_weights diseases exome "
        "annotations sets masks check_genes check_mask plink2 regenie ldsc plink2_options "
        "regenie_options regenie_step1_options"
    ),
}
#: Settings that may be text or numbers, such as a plug-in's `data_path` and `drop_path`. Only a
#: number that would not print as it was typed is quoted.
AMBIGUOUS_SETTINGS = {
    "": "explain",
    "*cohort.": "diseases",
    "*[._]": "path paths dir directory folder file files",
    "models.*.": "model covariates columns codes unrecorded endpoints strata measurements",
}
#: Hydra's functions whose arguments are the values themselves, unlike those of `range`.
VALUE_FUNCTIONS = ("choice", "shuffle", "sort", "tag")
#: A level in `eligibility.filter`, such as `site:2024_01`, as opposed to the bound of a range.
FILTER_LEVEL_KEY = re.compile(r".*eligibility\.filter\.[^.]+")
#: A quoted string, unquoted text with its interpolations and escapes, or one delimiter.
TOKEN = re.compile(
    r"""'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*"|(?:\$\{[^}]*\}|\\.|[^][{}(),'"])+|.""", re.DOTALL
)


def quote_text_values(override: str) -> str:
    """Return the Hydra `override` with quotes around each number that is a text setting's value.

    This covers lists, mappings and swept values. `null` and booleans keep their meaning, and an
    invalid override is left for Hydra to reject.

    >>> quote_text_values("cohort.path=2024_01,1e3")
    "cohort.path='2024_01','1e3'"
    """
    prefix, equals, value = override.partition("=")
    key, output, previous_token = prefix.lstrip("+~"), [prefix, equals], ""
    # Each open bracket, with the key of the value that it starts.
    scopes = [("", key)]
    for token in TOKEN.findall(value):
        bracket, scope_key = scopes[-1]
        if token in ("[", "{", "("):
            is_computed = token == "(" and previous_token.strip() not in VALUE_FUNCTIONS
            key = "" if is_computed else key
            scopes.append((token, key))
        elif token in ("]", "}", ")") and bracket:
            key = scopes.pop()[1]
        elif token == ",":
            key = scope_key
        elif bracket == "{" and previous_token in ("{", ","):
            # The token is `name:scalar`, or `name:` before a bracket or a quoted string.
            name, colon, scalar = token.partition(":")
            key = f"{scope_key}.{name.strip()}"
            token = name + colon + _quote_scalar(key, scalar)
        else:
            token = _quote_scalar(key, token)
        output.append(token)
        previous_token = token
    return "".join(output)


def unquote_number(value: str) -> str:
    """Return an override's `value` without the quotes that `quote_text_values` adds to a number."""
    return value.strip("'") if _is_number(value.strip("'")) else value


def _quote_scalar(key: str, scalar: str) -> str:
    text = scalar.strip()
    return f"'{text}'" if _is_number(text) and _is_text(key, text) else scalar


def _is_text(key: str, value: str) -> bool:
    """Return whether `value`, which parses as a number, is text in the setting `key`."""
    if FILTER_LEVEL_KEY.fullmatch(key):
        # Any other number may be a level of a numeric column, in which 1.0 equals 1.
        return "_" in value
    number = int(value) if value.removeprefix("-").isdecimal() else float(value)
    return _match_key(key, TEXT_SETTINGS) or (
        str(number) != value and _match_key(key, AMBIGUOUS_SETTINGS)
    )


def _match_key(key: str, settings: Mapping[str, str]) -> bool:
    return any(
        fnmatchcase(key, prefix + name)
        for prefix, names in settings.items()
        for name in names.split()
    )


def _is_number(text: str) -> bool:
    """Return whether `float` parses `text`, as it does every number of Hydra's grammar."""
    try:
        float(text)
    except ValueError:
        return False
    return True
