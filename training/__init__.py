"""The dual-branch U-Net, its losses and its trainer."""
