"""The built-in risk models, which use the same `RiskModel` interface as third-party ones."""
