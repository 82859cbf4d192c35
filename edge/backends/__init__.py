"""What runs the graph of a bundle."""
