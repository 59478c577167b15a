"""Which of ART's preprocessors have a `Transform`."""

from art.defences.preprocessor import FeatureSqueezing, JpegCompression, Preprocessor, SpatialSmoothing

from art_od.estimators.transforms.base import Transform
from art_od.estimators.transforms.bit_depth import BitDepth
from art_od.estimators.transforms.jpeg import Jpeg
from art_od.estimators.transforms.median import Median


def transform_of(step: Preprocessor) -> Transform | None:
    """A subclass may compute anything, so only ART's own classes count."""
    if type(step) is JpegCompression:
        return Jpeg(step.quality)
    if type(step) is SpatialSmoothing:
        return Median(step.window_size)
    if type(step) is FeatureSqueezing:
        return BitDepth(step.bit_depth)
    return None
