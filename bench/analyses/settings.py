"""The `analyses` configuration group."""

from collections.abc import Sequence
from dataclasses import dataclass

from riskbench.analyses.choices import Identifier
from riskbench.core.errors import UserError
from riskbench.core.validation import validate_choice, validate_integer, validate_list

ANALYSIS_NAMES = (
    *("signatures", "recovery", "stability", "two_cohorts", "one_person", "heterogeneity"),
    *("pathways", "carriers", "ancestry", "two_fits", "genetics"),
)
MAX_DISEASES, MAX_CLUSTERS = 30, 12


@dataclass(frozen=True)
class Analyses:
    """Settings under `analyses`; see docs/analyses.md. None selects a cohort-dependent default."""

    only: Sequence[str] | None = None
    diseases: Sequence[Identifier] | None = None
    event: Identifier | None = None
    signature: Identifier | None = None
    person: Identifier | None = None
    carriers: Sequence[str] | None = None
    groups: str | None = None
    withhold: Sequence[str] = ("prs_*", "pc_*")
    clusters: int = 3
    pathways: int = 4
    by_kind: bool = False
    batch_size: int = 10_000
    refit_people: int | None = 100_000

    def __post_init__(self) -> None:
        if self.only is not None:
            validate_list("only", self.only, allow_empty=False)
            for name in self.only:
                validate_choice("Each of only", name, ANALYSIS_NAMES)
        if self.diseases is not None:
            validate_list("diseases", self.diseases, allow_empty=False)
            validate_integer("The number of diseases", len(self.diseases), 1, MAX_DISEASES)
        scalar_settings = {
            name: getattr(self, name) for name in ("event", "signature", "person", "groups")
        }
        for name, value in [
            *scalar_settings.items(),
            *(("diseases", disease) for disease in self.diseases or ()),
        ]:
            if isinstance(value, bool) or not isinstance(value, str | int | float | None):
                raise UserError(f"{name} takes a name or a code, not {value!r}.")
        if self.carriers is not None:
            validate_list("carriers", self.carriers, str)
        validate_list("withhold", self.withhold, str)
        validate_integer("clusters", self.clusters, 2, MAX_CLUSTERS)
        validate_integer("pathways", self.pathways, 2, MAX_CLUSTERS)
        validate_choice("by_kind", self.by_kind, (True, False))
        validate_integer("batch_size", self.batch_size, 100)
        if self.refit_people is not None:
            validate_integer("refit_people", self.refit_people, 100)

    def is_selected(self, analysis: str) -> bool:
        """Return whether `only` includes `analysis`."""
        return self.only is None or analysis in self.only
