"""The store of a run, and the figures that are derived from it."""
