"""Attacking and scoring images, in this process or on Ray."""
