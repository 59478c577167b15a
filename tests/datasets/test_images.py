import cv2
import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut

from art_od import Dataset, Record, UsageError, load_dataset
from art_od.datasets import images
from art_od.run.selection import Selection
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
        images.Picture(tmp_path / "a.ppm").size()


def notes_on(folder):
    return " ".join(Selection(load_dataset(folder)).notes)


@pytest.mark.parametrize("most", [65535, 4095])
def test_a_sixteen_bit_pgm_is_scaled_by_its_own_largest_value(tmp_path, most):
    values = np.array([0, most * 100 // 255, most], ">u2")
    (tmp_path / "a.pgm").write_bytes(f"P5 3 1 {most}\n".encode() + values.tobytes())
    assert (read(tmp_path / "a.pgm")[0, :, 0].tolist(), notes_on(tmp_path)) == ([0, 100, 255], "")


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [slice(None), 0])
@pytest.mark.parametrize(("bits", "is_noted"), [(10, True), (12, True), (14, True), (16, False)])
def test_few_bits_in_a_deep_file_are_noted(tmp_path, suffix, channels, bits, is_noted):
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), astronaut()[::8, ::8, channels].astype(np.uint16) << (bits - 8))
    Image.fromarray(astronaut()[::8, ::8] // 16).save(tmp_path / "night.png")
    assert notes_on(tmp_path).endswith(f"8 bits: a.{suffix}") if is_noted else not notes_on(tmp_path)


@pytest.mark.parametrize(("suffix", "kind"), [("jpe", "JPEG"), ("jp2", "JPEG2000"), ("mpo", "MPO"), ("tga", "TGA")])
def test_rarer_suffixes_are_read(tmp_path, suffix, kind):
    pixels = astronaut()[::4, ::4]
    Image.fromarray(pixels).save(tmp_path / f"a.{suffix}", kind, quality=98)
    assert np.abs(load_dataset(tmp_path)[0].image.permute(1, 2, 0).numpy() - pixels.astype(int)).mean() < 4


def test_heif_without_its_plugin_is_named(tmp_path, monkeypatch):
    Image.init()
    monkeypatch.delitem(Image.EXTENSION, ".heif", raising=False)
    (tmp_path / "a.heif").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(UsageError, match=r"no images that can be read.*a\.heif"):
        load_dataset(tmp_path)
    with pytest.raises(UsageError, match=r"no reader for \.heif files; convert"):
        read(tmp_path / "a.heif")
    picture(tmp_path / "b.png")
    assert notes_on(tmp_path).endswith("passed over: a.heif")


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}])
def test_a_zeroed_block_of_a_jpeg_is_noted_and_flat_colour_is_not(tmp_path, options):
    Image.fromarray(astronaut()).save(path := tmp_path / "a.jpg", quality=95, **options)
    framed = Image.new("RGB", (2000, 2000), "white")
    framed.paste(Image.fromarray(astronaut()[::2, ::2]), (900, 1700))
    framed.save(tmp_path / "flat.jpg", exif=b"Exif\0\0II*\0\x08" + bytes(5000), **options)
    content = path.read_bytes()
    (tmp_path / "padded.jpg").write_bytes(content + bytes(5000))
    assert not notes_on(tmp_path)
    path.write_bytes(content[:-9000] + bytes(4096) + content[-9000 + 4096 :])
    assert notes_on(tmp_path).endswith("JPEG data is zero: a.jpg")
