"""Recordings in every format, behind one interface."""
