"""Mapping of `race` labels to the scores' race groups."""

import re
from collections.abc import Mapping

import numpy as np

from riskbench import Bools, Ints, UserError, validate_choice
from riskbench.models.scores.inputs import ScoreInputs
from riskbench.models.scores.published import load_table

# Gail's groups, in the order of its tables. PCE distinguishes only `black` from the rest.
GROUPS: tuple[str, ...] = tuple(sorted(load_table("gail_rates")["race"].unique()))
_UNKNOWN, _UNLISTED = -1, -2


class RaceEncoder:
    """Maps whole labels to `GROUPS`. A label is never inferred from its parts.

    Args:
        overrides: User-defined groups by label, which take precedence over `data/races.csv`.
    """

    def __init__(self, overrides: Mapping[str, str] | None = None) -> None:
        if not isinstance(overrides, Mapping | None):
            raise UserError(
                f"races must map labels to groups, as in {{B:black}}; not {overrides!r}."
            )
        codes = {group: code for code, group in enumerate(GROUPS)} | {"unknown": _UNKNOWN}
        for label, group in (overrides or {}).items():
            validate_choice(f"races.{label}", group, codes)
        default_groups = load_table("races").set_index("label")["group"].to_dict()
        self._codes = {
            _normalize_label(label): codes[group] for label, group in default_groups.items()
        }
        self._codes |= {
            _normalize_label(label): codes[group] for label, group in (overrides or {}).items()
        }

    def read_groups(self, inputs: ScoreInputs, required: bool) -> tuple[Ints, Bools]:
        """Return each person's index into `GROUPS`, and a mask of unknown race.

        Unknown race is coded as `other`. People with an unlisted label are excluded in `inputs`.
        """
        unlisted = []

        def encode_label(label: object) -> int:
            if (code := self._codes.get(_normalize_label(label), _UNLISTED)) == _UNLISTED:
                unlisted.append(repr(str(label)))
            return code

        codes = np.asarray(np.full(len(inputs.people), _UNKNOWN))
        if inputs.has_column("race", required=required):
            codes = inputs.encode_column("race", encode_label)
        if unlisted:
            examples = ", ".join(sorted(unlisted)[:5])
            reason = f"a race label that the setting `races` must map, such as {examples}"
            inputs.exclusions[reason] = codes == _UNLISTED
        return np.where(codes < 0, GROUPS.index("other"), codes), codes == _UNKNOWN


def _normalize_label(label: object) -> str:
    """Reduce `label` to lower-case words. A leading minus is retained, since -1 is not 1."""
    text = str(label).strip().lower().removesuffix(".0")
    return " ".join(re.findall(r"^-|[^\W_]+", text))
