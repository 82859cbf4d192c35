"""The `sonoedge` command."""
