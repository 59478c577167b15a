"""Whether a detector is loaded rightly, in under a minute."""

MOST_IMAGES = 32
"""The default limit. It stands here because `art-od --help` must not wait for torch."""
