"""Printable patches: shapes, pasting, training and export. `art_od.apricot` is the public face of this package."""
