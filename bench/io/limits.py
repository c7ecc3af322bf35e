"""Upper limits on the size of a cohort that is read."""

from typing import NamedTuple

from riskbench.core.errors import UserError


class SizeLimit(NamedTuple):
    """The `max_count` of the items named by `noun`, and the `remedy` for exceeding it."""

    max_count: int
    noun: str
    remedy: str

    def validate_count(self, name: str, count: int) -> None:
        """Raise `UserError`, naming the table `name`, if `count` exceeds the limit."""
        if count > self.max_count:
            raise UserError(
                f"{name} has more than {self.max_count:,} {self.noun}, which is the limit. "
                f"{self.remedy}"
            )


PEOPLE = SizeLimit(5_000_000, "people", "Take a sample of them.")
DIAGNOSES = SizeLimit(200_000_000, "diagnoses", "Keep each person's first row of each code.")
CODES = SizeLimit(200_000, "different codes", "Check that the column `code` holds diagnosis codes.")
ENDPOINTS = SizeLimit(2_000, "endpoints", "Divide them among several runs.")
MEASUREMENTS = SizeLimit(100_000_000, "measurements", "Keep only the names that the models use.")
MEASUREMENT_NAMES = SizeLimit(
    20_000, "measurement names", "Check that the column `name` holds names, such as hdl_mgdl."
)
