"""The process that turns frames into results."""
