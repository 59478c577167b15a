"""Patches, and changes to few pixels."""
