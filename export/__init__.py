"""A trained PyTorch network to a bundle: explicit masks, exact rewrites, precision, parity."""
