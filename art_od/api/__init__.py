"""Tying a run to its report."""
