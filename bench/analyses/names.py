"""Display names of diseases and of signatures, which are named after their leading diseases."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Self

import numpy as np
import pandas as pd

from riskbench.cohorts.coding.phecodes import load_paper_diseases
from riskbench.core.arrays import Bools, Floats
from riskbench.data.cohort import Cohort
from riskbench.disclosure.rules import DisclosureRule
from riskbench.modeling.signatures import Signatures

HEALTHY, EMPTY, MINOR = "Healthy", "Empty", " (minor)"
RARE = "Rare diseases"
MAX_NAME_LENGTH, MAX_NAME_CANDIDATES = 50, 4
# Excess of ψ over its signature's median, in log-odds, for a disease to name a minor signature.
MIN_PSI_EXCESS = 0.5


@dataclass(frozen=True, eq=False)
class Names:
    """Unique display names.

    Attributes:
        signatures: Name of each signature, in the fit's order.
        diseases: Name of each diagnosis code.
    """

    signatures: tuple[str, ...]
    diseases: Mapping[str, str]

    @classmethod
    def of(cls, signatures: Signatures, cohort: Cohort, hide_up_to: int = 0) -> Self:
        """Name `signatures`, ignoring codes with at most `hide_up_to` cases in `cohort`."""
        rare_codes = find_rare_codes(signatures.diseases, cohort, DisclosureRule(hide_up_to))
        diseases = get_disease_names([*signatures.diseases, *cohort.diagnoses.names], cohort)
        names: list[str] = []
        for index in range(signatures.psi.shape[1] - 1):
            codes = rank_characteristic_diseases(signatures, index)
            leading = [diseases[code] for code in codes if code not in rare_codes]
            name = RARE if codes and not leading else _build_signature_name(leading)
            name += MINOR if codes and index not in signatures.primary_signatures else ""
            candidates = (f"{name} ({number})" if number > 1 else name for number in count(1))
            names.append(
                next(candidate for candidate in candidates if candidate not in (*names, HEALTHY))
            )
        return cls((*names, HEALTHY), diseases)

    def add_disease_column(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a copy of `table` with a `disease` name column after `code`."""
        result = table.copy()
        column_index = list(table.columns).index("code") + 1
        result.insert(column_index, "disease", table["code"].map(self.diseases))
        return result


def find_rare_codes(codes: Iterable[str], cohort: Cohort, disclosure: DisclosureRule) -> set[str]:
    """Return the `codes` that too few of `cohort` have for a report to name them.

    A code that `cohort` lacks is among them, since it may be rare where a saved fit learned it.
    """
    counts = dict(
        zip(cohort.diagnoses.names, cohort.diagnoses.count_people().tolist(), strict=True)
    )
    return {code for code in codes if disclosure.is_rare(counts.get(code, 0))}


def rank_assigned_diseases(signatures: Signatures, index: int) -> list[str]:
    """Return the codes assigned to signature `index`, in descending order of excess hazard.

    Ranking by ψ alone would favour the rarest diseases, whose ψ is least precise.
    """
    hazards = signatures.hazards.mean(0)
    excess = hazards[:, index] - np.median(hazards, axis=1)
    return _sort_by_excess(signatures, signatures.primary_signatures == index, excess)


def rank_characteristic_diseases(signatures: Signatures, index: int) -> list[str]:
    """Return the codes assigned to signature `index` or, if none, those with elevated ψ in it.

    A general frailty signature can be assigned every disease while the others remain informative.
    """
    psi_excess = signatures.psi[:, index] - np.median(signatures.psi[:, index])
    excess = signatures.hazards[:, :, index].mean(0) * -np.expm1(-psi_excess)
    elevated_codes = _sort_by_excess(signatures, psi_excess > MIN_PSI_EXCESS, excess)
    return rank_assigned_diseases(signatures, index) or elevated_codes


def get_disease_names(codes: Iterable[str], cohort: Cohort) -> dict[str, str]:
    """Map `codes` to the paper's PheCode names if `cohort` uses PheCodes, else to themselves."""
    table = load_paper_diseases()
    is_duplicate = table["name"].duplicated(keep=False)
    names = table["name"].mask(is_duplicate, table["name"] + " " + table["phecode"])
    name_by_code = dict(zip(table["phecode"], names, strict=True)) if cohort.source.phecodes else {}
    return {code: name_by_code.get(code, code) for code in codes}


def truncate_text(text: str, max_length: int = 26) -> str:
    """Truncate `text` to `max_length` characters, ending with an ellipsis."""
    return text if len(text) <= max_length else text[: max_length - 1].rstrip(" ,;([") + "…"


def _sort_by_excess(signatures: Signatures, is_selected: Bools, excess: Floats) -> list[str]:
    order = np.argsort(-excess, kind="stable")
    return [signatures.diseases[index] for index in order[is_selected[order]]]


def _build_signature_name(leading: list[str]) -> str:
    """Join the first name of `leading` with the next one that fits in `MAX_NAME_LENGTH`."""
    first, *rest = leading[:MAX_NAME_CANDIDATES] or [EMPTY]
    pairs = (f"{first} / {second}" for second in rest)
    short_pairs = (pair for pair in pairs if len(pair) <= MAX_NAME_LENGTH)
    return next(short_pairs, truncate_text(first, MAX_NAME_LENGTH))
