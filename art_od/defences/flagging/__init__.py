"""APRICOT's three ways to flag a patch."""
