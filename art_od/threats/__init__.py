"""What an attack may change in an image. Each kind has one module."""
