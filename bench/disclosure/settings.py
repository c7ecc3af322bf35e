"""The config section `report`: what a report suppresses, what it adds and how it names things."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from riskbench.core.errors import UserError
from riskbench.core.validation import validate_choice, validate_integer, validate_list


@dataclass(frozen=True)
class ReportSettings:
    """The settings under `report`.

    Attributes:
        hide_up_to: Counts from 1 to this threshold are suppressed.
        published: Whether the report quotes the paper's published results.
        public_settings: The dotted keys, or glob patterns, of plug-in settings to export.
        reference: The model with which the others are compared. None selects the default.
        labels: Display names, by the name of a model, task, endpoint, metric, variable or level.
            `variable=level` names a level of one variable only.
    """

    hide_up_to: int = 20
    published: bool = False
    public_settings: Sequence[str] = ()
    reference: str | None = None
    labels: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        validate_integer("hide_up_to", self.hide_up_to, 0)
        validate_choice("published", self.published, (True, False))
        validate_list("public_settings", self.public_settings, str)
        if not isinstance(self.reference, str | None):
            raise UserError(f"reference must be the name of one model, not {self.reference!r}.")
        if self.labels is not None:
            object.__setattr__(self, "labels", _parse_labels(self.labels))


def _parse_labels(labels: object) -> dict[str, str]:
    """Return the setting `labels` with text keys and each label on one line, or raise."""
    if not isinstance(labels, Mapping):
        raise UserError(f"labels must map names to labels, as in {{pce:PCE}}; not {labels!r}.")
    parsed, names_by_label = dict[str, str](), dict[tuple[str, str], str]()
    for key, label in labels.items():
        if not isinstance(label, str) or not label.strip():
            raise UserError(f"labels.{key} must be text that is not blank, not {label!r}.")
        name = str(key)
        parsed[name] = " ".join(label.split())
        # The levels of different variables may share a label, such as "Yes".
        variable = name.partition("=")[0] if "=" in name else ""
        other_name = names_by_label.setdefault((variable, parsed[name].casefold()), name)
        if other_name != name:
            raise UserError(f"labels gives both {other_name} and {name} the label {label!r}.")
    return parsed
