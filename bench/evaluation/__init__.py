"""The evaluator: fitting by fold, out-of-fold predictions and conformance checks."""
