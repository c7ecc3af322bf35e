"""The error for an analysis that is skipped because an input is missing."""

from riskbench.core.errors import UserError


class MissingInputError(UserError):
    """An analysis lacks an input. The report shows the message, so it must have no id or count."""
