"""What `sonoedge bench` measures."""
