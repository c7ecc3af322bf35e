"""A transformer over the age-stamped history, with one hazard head for all endpoints and death.

Docstrings in this package name tensor axes as follows:

- tokens: the first diagnoses of a batch's people, ordered by person, age and code.
- rows: the landmarks of a batch. A row is one person at one cut-off.
- pairs: the combinations of a row and a token of the same person.
- causes: the endpoints and, last, death.
- intervals: the `RISK_INTERVALS` after a landmark.
- width: the size of an embedding.
"""

from riskbench.models.transformer.model import Transformer

__all__ = ["Transformer"]
