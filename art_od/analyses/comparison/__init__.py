"""Did a model get worse?"""

BREAKING_POINT_MARGIN = 25.0
"""The default, in percent. It stands here because `art-od --help` must not wait for torch."""
