"""Attacks that see the victim's predictions, or nothing of it."""
