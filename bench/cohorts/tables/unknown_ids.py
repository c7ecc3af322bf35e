"""Rejection of tables in which many ids match no person in the cohort."""

from riskbench.core.errors import UserError

#: Withdrawn participants leave a few unknown ids. Beyond both limits, the tables do not match.
MAX_UNKNOWN_SHARE, MAX_UNKNOWN_COUNT = 0.1, 10


def validate_id_overlap(
    name: str, unknown_count: int, total_count: int, people_subset: bool, unit: str = "ids"
) -> None:
    """Raise `UserError` if too many ids are unknown, unless `people_subset` is set.

    Args:
        name: The table's name in the message.
        unknown_count: How many of `total_count` match no person.
        total_count: The table's distinct ids or its rows, as `unit` says.
        people_subset: The value of `cohort.people_subset`.
        unit: What is counted, such as `ids`.
    """
    if people_subset or unknown_count <= max(MAX_UNKNOWN_COUNT, MAX_UNKNOWN_SHARE * total_count):
        return
    raise UserError(
        f"{name}: {unknown_count:,} of {total_count:,} {unit} ({unknown_count / total_count:.0%}) "
        "match no person in the cohort. If the tables use different id schemes, the ids that "
        "do match are other people's: export them with the same ids. If the cohort is a subset "
        "of this table's people, set cohort.people_subset=true."
    )
