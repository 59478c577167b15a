"""What attacks know about ART's input transforms, which run in NumPy and have no gradient of their own."""
