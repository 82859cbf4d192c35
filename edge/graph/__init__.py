"""The network as data, and the rewrites of it."""
