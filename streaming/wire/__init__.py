"""The messages, the sockets that carry them, and the clients at their ends."""
