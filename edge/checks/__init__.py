"""What the RF says of its own health."""
