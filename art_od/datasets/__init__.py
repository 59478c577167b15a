"""Readers of annotated images. All give a `Dataset`."""
