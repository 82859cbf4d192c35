"""Keeps the daemon's frames and results on disk."""
