"""One module for each family of exported detectors."""
