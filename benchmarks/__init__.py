"""Measurements of speed and quality. Each script says how it is run."""
