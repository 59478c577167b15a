"""What attacks are built from."""
