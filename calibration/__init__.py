"""Scores to guarantees: conformal bounds, image metrics and the validation report."""
