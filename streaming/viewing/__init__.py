"""Live results in a browser, and in 3D Slicer."""
