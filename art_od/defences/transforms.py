"""ART's input transforms. Their gradients are in `art_od.estimators.transforms`."""

from art.defences.preprocessor import FeatureSqueezing, JpegCompression, Preprocessor, SpatialSmoothing


def jpeg(*, quality: int = 50) -> Preprocessor:
    """ART's JPEG compression."""
    return JpegCompression(clip_values=(0, 1), quality=quality, channels_first=True)


def spatial_smoothing(*, window_size: int = 3) -> Preprocessor:
    """ART's median filter."""
    return SpatialSmoothing(window_size=window_size, channels_first=True, clip_values=(0, 1))


def feature_squeezing(*, bit_depth: int = 4) -> Preprocessor:
    """ART's reduction of the colour depth."""
    return FeatureSqueezing(clip_values=(0, 1), bit_depth=bit_depth)
