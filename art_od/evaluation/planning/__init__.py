"""Deciding what a run must do, and which stored results still hold."""
