import cv2
import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut

from art_od import Dataset, Record, UsageError
from art_od.datasets import images
from tests.datasets.writers import picture


def read(path, size=None):
    dataset = Dataset([Record(id=1, path=path, size=size)], name="one")
    image = dataset[0].image.permute(1, 2, 0).numpy()
    assert dataset.inspect(dataset.records[0])[0] == image.shape[:2]
    return image


def by_opencv(path):
    return cv2.imread(str(path))[..., ::-1].astype(int)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "jpg"), ("1", "png"), ("LA", "png"), ("P", "png"), ("RGBA", "png"), ("CMYK", "jpg")]
)
def test_every_colour_mode_gives_opencvs_pixels(tmp_path, mode, suffix):
    Image.fromarray(astronaut()[:384:8, ::8]).convert(mode).save(path := tmp_path / f"a.{suffix}")
    assert np.abs(read(path) - by_opencv(path)).max() <= (2 if suffix == "jpg" else 0)


def test_sixteen_bits_are_scaled(tmp_path):
    Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)).save(tmp_path / "a.png")
    assert read(tmp_path / "a.png")[0, :, 0].tolist() == [0, 100, 255]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", [1, 2, 3, 6, 7, 8])
def test_exif_orientation_is_applied_as_opencv_does(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture(path := tmp_path / f"a.{suffix}", exif=exif)
    picture(twin := tmp_path / f"twin.{'png' if suffix == 'tif' else suffix}", exif=exif)
    assert np.abs(read(path) - by_opencv(twin)).mean() < 2


def test_the_recorded_size_says_whether_boxes_follow_the_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = picture(path := tmp_path / "a.png", exif=exif)
    assert np.array_equal(read(path, (48, 64)), pixels)
    assert np.array_equal(read(path, (64, 48)), np.rot90(pixels, -1))


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp"])
def test_truncation_is_found_early_and_a_trailer_is_harmless(tmp_path, suffix):
    picture(path := tmp_path / f"a.{suffix}")
    content, dataset = path.read_bytes(), Dataset([Record(id=1, path=path)], name="one")
    path.write_bytes(content + b"trailer")
    assert dataset.inspect(dataset.records[0])[0] == (48, 64)
    path.write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(UsageError, match=f"a.{suffix}: cannot read"):
        dataset.inspect(dataset.records[0])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9000, 10000, 60000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (tmp_path / "a.ppm").write_bytes(f"P6 {side} {side} 255\n".encode())
    with pytest.raises(UsageError, match=r"a\.ppm: .*limit"):
        images.picture_size(tmp_path / "a.ppm")
