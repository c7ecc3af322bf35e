"""Labels of sex and race, from OMOP concept ids or from text."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskbench.core.errors import format_names
from riskbench.core.notes import Note, Private
from riskbench.data.endpoint import SEX_BY_LABEL
from riskbench.io import values

# OMOP's concepts, those of All of Us, and SNOMED's.
SEX_LABELS = SEX_BY_LABEL | {
    **dict.fromkeys(("8532", "45878463", "248152002"), "female"),
    **dict.fromkeys(("8507", "45880669", "248153007"), "male"),
}
_WHITE, _BLACK, _ASIAN, _HISPANIC = "White", "Black", "Asian", "Hispanic"
_PACIFIC_ISLANDER = "Native Hawaiian or Other Pacific Islander"
_AMERICAN_INDIAN = "American Indian or Alaska Native"
# Each group's concept id, followed by those of its subgroups.
_RACES = {
    str(concept_id): label
    for label, concept_ids in {
        _AMERICAN_INDIAN: (8657, 38003572, 38003573),
        _ASIAN: (8515, *range(38003574, 38003598)),
        _BLACK: (8516, *range(38003598, 38003610)),
        _PACIFIC_ISLANDER: (8557, *range(38003610, 38003614)),
        _WHITE: (8527, 38003614),
        "Middle Eastern or North African": (38003615, 38003616),
        "More than one population": (2000000008,),  # All of Us
        _HISPANIC: (38003563,),
    }.items()
    for concept_id in concept_ids
}
# The concept codes of OMOP's Race vocabulary. Subgroups add decimals, as in 2.06.
_RACE_CONCEPT_IDS = {"1": "8657", "2": "8515", "3": "8516", "4": "8557", "5": "8527"}
# Free text that names one group, optionally with a subgroup: BLACK/CAPE VERDEAN, WHITE - RUSSIAN.
_GROUP_PATTERNS = {
    _WHITE: r"white|caucasian",
    _BLACK: r"black|african american|black or african american",
    _ASIAN: r"asian",
    _HISPANIC: r"hispanic|hispanic or latino",
    _PACIFIC_ISLANDER: r"native hawaiian or (other )?pacific islander",
    _AMERICAN_INDIAN: r"american indian( or alaska native)?",
}
_NONRESPONSE_PATTERN = re.compile(
    r"pmi[:_]|none indicated|no matching|(i )?prefer not|unknown|(patient )?(declined|refused)"
    r"|unable to obtain|not (specified|stated|recorded)|(0|8552)$",
    re.IGNORECASE,
)


def combine_race_and_ethnicity(race: pa.Array, ethnicity: pa.Array) -> pa.Array:
    """Return one label per person as the risk scores define it: Hispanic, unless Black.

    Without a race, an `ethnicity` that names a race group is used, as MIMIC-III records it.
    """
    races, ethnicities = (
        values.to_categorical(cells, rewrite=(r"\.0$", "")) for cells in (race, ethnicity)
    )
    groups = values.map_categories(ethnicities, find_race_group)
    labels = pc.coalesce(
        *(
            pa.array(np.asarray(cells, object), pa.large_string(), from_pandas=True)
            for cells in (values.map_categories(races, parse_race), groups)
        )
    )
    is_hispanic = values.match_categories(ethnicities, r"(?i)^(38003563|hispanic)")
    return pc.if_else(is_hispanic & ~values.match_strings(labels, r"(?i)^black"), _HISPANIC, labels)


def describe_missing_race(labels: pa.Array, race: pa.Array, ethnicity: pa.Array) -> list[str]:
    """Return notes that count the people whose recorded race gave no label.

    Args:
        labels: Each person's label at recruitment, or null.
        race: Each person's race as recorded at any time.
        ethnicity: The same for ethnicity.
    """
    is_missing = np.asarray(labels.is_null())
    is_late = is_missing & np.asarray(combine_race_and_ethnicity(race, ethnicity).is_valid())
    unread = values.to_categorical(race)[is_missing & ~is_late].dropna()
    notes: list[str] = []
    if late_count := int(is_late.sum()):
        template = "People with no race, since it was first recorded after recruitment: {count}."
        notes.append(Note(template, count=Private(f"{late_count:,}", "some")))
    if len(unread):
        notes.append(
            Note(
                "People with no race, since its value is a nonresponse or is not recognised: "
                "{count}. The recruitment table can supply a column race.",
                count=Private(
                    f"{len(unread):,} ({format_names(sorted(unread.unique()), 5)})", "some"
                ),
            )
        )
    return notes


def get_race_concept_id(concept_code: str) -> str:
    """Return the concept id of a Race concept code's top-level group; other text is unchanged."""
    return _RACE_CONCEPT_IDS.get(concept_code.partition(".")[0], concept_code)


def parse_race(label: str) -> str | None:
    """Return the group of a concept id, or text unchanged. None for other ids and nonresponse."""
    if label.isdigit():
        return _RACES.get(label)
    if " - " in label and find_race_group(label) == _HISPANIC:  # HISPANIC/LATINO - CUBAN
        return _HISPANIC
    return None if is_nonresponse(label) else label


def find_race_group(label: str) -> str | None:
    """Return the one race group that a concept id or a site's free text names, or None."""
    parts = re.split(r"\s*/\s*|\s+-\s+", label)
    groups = [
        next((group for group, text in _GROUP_PATTERNS.items() if re.fullmatch(text, part)), None)
        for part in map(str.lower, parts)
    ]
    return _RACES.get(label) or (groups[0] if len(set(groups) - {None}) == 1 else None)


def is_nonresponse(label: str) -> bool:
    """Return whether `label` states that the value is unknown or was withheld."""
    return _NONRESPONSE_PATTERN.match(label) is not None
