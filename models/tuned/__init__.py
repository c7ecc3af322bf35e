"""Selection of any model's settings by cross-validation within the training people."""

from riskbench.models.tuned.model import Tuned

__all__ = ["Tuned"]
