"""Measuring rows: the options of a run, its planner, and its workers."""
