"""Many detectors, attacks and budgets, described in one file."""
