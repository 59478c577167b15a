"""How often a patch fools a detector, or how well it hides a class."""
