"""What turns channel data into the input of a network."""
