"""Study design: protocols, splits, weights and eligibility."""
