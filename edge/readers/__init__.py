"""Recordings in every format, behind one interface."""

from .reader import Recording, open_recording
from .settings import read_settings

__all__ = ["Recording", "open_recording", "read_settings"]
