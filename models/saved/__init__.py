"""A saved fit as a frozen model, for prediction and external validation."""

from riskbench.models.saved.model import NO_CHECKSUM, Saved

__all__ = ["NO_CHECKSUM", "Saved"]
