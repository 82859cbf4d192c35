"""Scenes and their RF. Needs no PyTorch."""
