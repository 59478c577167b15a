"""Defences that find patches. Each says how an attack that knows it gets past it."""
