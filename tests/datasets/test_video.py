"""Video files, MOTChallenge's folders and CVAT's tracks."""

import base64
import io
import json
import pickle
import re
import shutil
import struct
import wave
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage.data import astronaut

import art_od
from art_od import UsageError, load_dataset
from art_od.datasets.video import CutShort
from art_od.results.image_set import Frame, units_of
from art_od.run.selection import Selection
from tests.datasets.writers import HEIGHT, WIDTH, cvat_box, cvat_text, objects_of, pictures, write

CODECS = {"mp4": "libx264", "mov": "libx264", "mkv": "libx264", "ts": "libx264", "avi": "mpeg4", "webm": "libvpx"}


def clip(path, frames=40, *, rotation=0, index_first=False, start=0):
    """A pan over a photograph, with keyframes and frames that are stored out of order."""
    path.parent.mkdir(parents=True, exist_ok=True)
    photograph = astronaut()[::2, ::2]
    with av.open(str(path), "w", options={"movflags": "faststart"} if index_first else {}) as container:
        stream = container.add_stream(CODECS[path.suffix[1:]], rate=20, options={"g": "8", "bf": "2"})
        stream.width, stream.height = WIDTH, HEIGHT
        if rotation:
            stream.set_display_rotation(rotation)
        for at in range(start, start + frames):
            pixels = np.ascontiguousarray(photograph[at : at + HEIGHT, 3 * at : 3 * at + WIDTH])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return path


def by_opencv(path):
    capture, frames = cv2.VideoCapture(str(path)), []
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    while (frame := capture.read()[1]) is not None:
        frames.append(frame[..., ::-1].transpose(2, 0, 1).astype(int))
    return frames


def assert_same_frames(dataset, expected, order=None):
    assert len(dataset) == len(expected)
    for index in range(len(dataset)) if order is None else order:
        assert np.abs(dataset[index].image.numpy() - expected[index]).mean() < 2, index


@pytest.mark.parametrize("kind", CODECS)
def test_frames_are_opencvs_in_any_order(tmp_path, kind):
    expected = by_opencv(path := clip(tmp_path / f"a b, é.{kind}"))
    assert len(expected) == 40 and np.abs(expected[1] - expected[0]).mean() > 5
    assert_same_frames(dataset := load_dataset(path), expected)
    assert_same_frames(dataset, expected, np.random.default_rng(0).permutation(40))
    assert_same_frames(pickle.loads(pickle.dumps(dataset)), expected, [33, 2])
    assert_same_frames(load_dataset(f"{path},every=7"), expected[::7])


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV cannot write a rotation")
@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_rotation_is_applied_as_opencv_does(tmp_path, rotation):
    dataset = load_dataset(path := clip(tmp_path / "a.mp4", 3, rotation=rotation))
    assert_same_frames(dataset, by_opencv(path))
    assert np.array_equal(
        dataset[0].image, np.rot90(load_dataset(clip(tmp_path / "b.mp4", 3))[0].image, rotation // 90, (1, 2))
    )


@pytest.mark.parametrize(
    ("matrix", "as_shown"),
    [
        ((-1, 0, 0, 1), Image.Transpose.FLIP_LEFT_RIGHT),
        ((1, 0, 0, -1), Image.Transpose.FLIP_TOP_BOTTOM),
        ((0, 1, 1, 0), Image.Transpose.TRANSPOSE),
        ((0, -1, -1, 0), Image.Transpose.TRANSVERSE),
        ((0, 1, -1, 0), Image.Transpose.ROTATE_270),
    ],
)
def test_the_display_matrix_may_mirror(tmp_path, matrix, as_shown):
    stored = Image.fromarray(load_dataset(path := clip(tmp_path / "a.mp4", 2))[0].image.permute(1, 2, 0).numpy())
    content, (a, b, c, d) = path.read_bytes(), (each << 16 for each in matrix)
    start = content.index(b"tkhd") + 44
    path.write_bytes(content[:start] + struct.pack(">5i", a, b, 0, c, d) + content[start + 20 :])
    assert np.array_equal(load_dataset(path)[0].image.permute(1, 2, 0), stored.transpose(as_shown))


def test_bt709_colours(tmp_path):
    red, green, blue = colour = (20, 200, 40)
    luma = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    levels = [16 + luma * 219 / 255, 128 + (blue - luma) / 1.8556 * 224 / 255, 128 + (red - luma) / 1.5748 * 224 / 255]
    planes = np.repeat(np.uint8(np.round(levels)), np.array([4, 1, 1]) * WIDTH * HEIGHT // 4).reshape(-1, WIDTH)
    with av.open(str(tmp_path / "a.mp4"), "w") as file:
        stream = file.add_stream("libx264", 10, width=WIDTH, height=HEIGHT)
        stream.codec_context.colorspace = stream.codec_context.color_range = 1
        file.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")) + stream.encode())
    assert load_dataset(tmp_path / "a.mp4")[0].image[:, 9, 9].tolist() == pytest.approx(colour, abs=2)


@pytest.mark.parametrize("kind", ["mp4", "mkv"])
def test_missed_seconds_follow_the_time_stamps(tmp_path, kind):
    """Three frames of a second each, and then frames of 40 ms."""
    stamps = [0, 1000, 2000, *range(3000, 3400, 40)]
    with av.open(str(tmp_path / f"a.{kind}"), "w") as file:
        stream = file.add_stream("libx264", 25, width=WIDTH, height=HEIGHT)
        stream.codec_context.time_base = Fraction(1, 1000)
        for stamp in stamps:
            frame = av.VideoFrame.from_ndarray(np.zeros((HEIGHT, WIDTH, 3), np.uint8))
            frame.pts, frame.time_base = stamp, Fraction(1, 1000)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    seen = {1: range(2, 4), 2: range(5, 11)}
    write(tmp_path / "gt" / "gt.txt", "".join(f"{n},{key},2,2,9,9,1,1,1\n" for key, own in seen.items() for n in own))
    blind = art_od.as_detector(lambda x: [{"boxes": [], "labels": [], "scores": []}] * len(x), class_names=["person"])
    for data, seconds in ((tmp_path, [2, 0.24]), (f"{tmp_path},every=2", [1.04, 0.24])):
        (row,) = art_od.evaluate(blind, "noise", data).rows
        assert [track["clean"]["longest_missed_seconds"] for track in row["tracks"]] == pytest.approx(seconds)


def test_a_cut_transport_stream_is_noted_and_its_frames_are_exact(tmp_path):
    whole = load_dataset(path := clip(tmp_path / "a.ts"))
    assert whole.notes == ["a.ts has 40 frames; its format states no length to check that against"]
    frames, content = [sample.image for sample in whole], path.read_bytes()
    for end in range(len(content) // 2 + 1, len(content), 7 * 188 + 2):
        path.write_bytes(content[:end])
        dataset = load_dataset(path)
        assert dataset.notes == [f"a.ts is cut short, and its first {len(dataset)} frames were read"]
        assert 5 < len(dataset) < 40 and all(map(np.array_equal, (sample.image for sample in dataset), frames))


def test_a_folder_of_videos(tmp_path):
    for name in ("day/a.mp4", "night/a.mp4"):
        clip(tmp_path / name, 10)
    write(tmp_path / "subtitles.srt", "")
    dataset = load_dataset(f"{tmp_path},every=5")
    assert [record.id for record in dataset.records] == ["day/a.mp4/0", "day/a.mp4/5", "night/a.mp4/0", "night/a.mp4/5"]
    assert len(set(map(dataset.stem, dataset.records))) == 4 and dataset.notes[0].endswith("subtitles.srt")
    with pytest.raises(UsageError, match="every=0"):
        load_dataset(f"{tmp_path},every=0")


def cut(path):
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) * 3 // 4])
    return whole


@pytest.mark.parametrize("kind", ["mp4", "mkv", "avi", "webm"])
def test_a_cut_is_found_and_the_frames_before_it_are_exact(tmp_path, kind):
    path = clip(tmp_path / f"a.{kind}", index_first=kind == "mp4")
    whole = [sample.image for sample in load_dataset(path)]
    cut(path)
    dataset, frames = load_dataset(path), []
    with pytest.raises(CutShort, match=rf"a\.{kind}: this video is cut short"):
        frames.extend(sample.image for sample in dataset)
    assert 10 < len(frames) < 40 and all(map(np.array_equal, frames, whole))
    assert len(Selection(dataset, skip_bad_images=True).images) == len(frames)


def test_a_cut_video_gets_one_line_and_keeps_its_finished_frames(cli, tmp_path, toy_spec, monkeypatch):
    attacked, perturb = [], art_od.attacks.Noise.perturb
    monkeypatch.setattr(art_od.attacks.Noise, "perturb", lambda self, batch: attacked.append(1) or perturb(self, batch))
    whole = cut(path := clip(tmp_path / "a.mp4", index_first=True))
    command = ("evaluate", "--victim", toy_spec, "--attack", "noise", "--data", path, "--out", "run")
    status, _, errors = cli(*command)
    (row,) = json.loads((tmp_path / "run" / "results.json").read_text())["rows"]
    assert status == 2 and re.fullmatch(
        rf"art-od: error: \S+ this video is cut short .* {row['images']} frames; .*\n", errors
    )
    assert (row["status"], len(row["skipped_images"]), cli(*command, "--skip-bad-images")[0]) == ("ok", 1, 0)

    path.write_bytes(whole)
    assert (cli(*command)[0], len(attacked)) == (0, 40)


def test_files_without_pictures_get_one_line(cli, tmp_path, toy_spec):
    with wave.open(str(tmp_path / "sound.mp4"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16000))
    cut(clip(tmp_path / "no-index.mp4"))
    write(tmp_path / "empty.mkv", "")
    for name, cause in {
        "sound.mp4": "no picture stream",
        "no-index.mp4": "cut short",
        "empty.mkv": "cut short",
    }.items():
        status, _, errors = cli("evaluate", "--victim", toy_spec, "--data", name)
        assert (status, errors.count("\n"), name in errors and cause in errors) == (2, 1, True)


def sequence(folder, rows, frames=6):
    pictures(folder / "img1", [f"{frame:06d}.png" for frame in range(1, frames + 1)])
    write(
        folder / "seqinfo.ini",
        f"\ufeff[Sequence]\r\nimDir=img1\r\nframeRate=10\r\nimWidth={WIDTH}\r\nimHeight={HEIGHT}\r\n",
    )
    write(folder / "gt" / "gt.txt", "\r\n".join(rows) + "\r\n\r\n")
    return folder


def test_the_mot_sample(shared):
    root = shared / "data" / "mot-sample"
    table, dataset = np.loadtxt(root / "ADL-Rundle-6" / "gt" / "gt.txt", delimiter=","), load_dataset(root)
    assert (len(dataset), dataset.class_names, len(load_dataset(f"{root},every=5"))) == (24, ("person",), 5)
    for frame, record in enumerate(dataset.records, 1):
        own = table[table[:, 0] == frame]
        assert record.truth.boxes.numpy() == pytest.approx(np.hstack([own[:, 2:4], own[:, 2:4] + own[:, 4:6]]))
        assert (record.path.name, record.tracks) == (f"{frame:06d}.jpg", tuple(f"{each:.0f}" for each in own[:, 1]))


def test_what_the_challenge_ignores(tmp_path):
    kinds = {"1,1": (False, 100), "0,1": (True, 100), "0,7": (True, -1), "0,13": (True, 100), "0,3": None, "0,9": None}
    truth = load_dataset(sequence(tmp_path, [f"1,{n},{5 * n},2,10,10,{kind},0.5" for n, kind in enumerate(kinds)]))[
        0
    ].truth
    assert list(zip(truth.iscrowd.tolist(), truth.area.tolist(), strict=True)) == list(filter(None, kinds.values()))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0,1,2,2,9,9,1,1,1", "count from 1"),
        ("1,1,2,2,9,9,1,3,1", "labels.txt"),
        ("1,1,2,2", "4 values"),
        ("1;1;2,5;2;9;9", "commas"),
        ("7,1,2,2,9,9", "no image"),
    ],
)
def test_faults_of_a_mot_row(tmp_path, row, message):
    with pytest.raises(UsageError, match=f"gt.txt: line 1: .*{message}"):
        list(load_dataset(sequence(tmp_path, [row])))


def test_the_whole_challenge_has_splits_and_repeats(tmp_path):
    for name in ("train/MOT17-02-DPM", "train/MOT17-02-SDP", "train/MOT17-04-DPM", "test/MOT17-01-DPM"):
        sequence(tmp_path / "MOT17" / name, ["1,1,2,2,9,9,1,1,1"], 1)
    shutil.rmtree(tmp_path / "MOT17/test/MOT17-01-DPM/gt")
    assert [record.id for record in load_dataset(tmp_path).records] == ["MOT17-02-DPM/1", "MOT17-04-DPM/1"]
    assert not load_dataset(tmp_path, split="test").annotated


@pytest.mark.parametrize("as_video", [False, True])
def test_cvats_tracks(tmp_path, as_video):
    marks = [(2, 0, 0), (6, 8, 0), (8, 8, 1), (10, 20, 0)]
    boxes = "".join(cvat_box(x, 2, x + 9, 9, f'frame="{frame}" outside="{gone}"') for frame, x, gone in marks)
    meta = "<start_frame>2</start_frame><stop_frame>12</stop_frame><frame_filter>step=2</frame_filter>"
    write(tmp_path / "annotations.xml", cvat_text(f'<track id="0" label="dog">{boxes}</track>', meta=meta))
    with pytest.raises(UsageError, match="neither its frames nor its video"):
        load_dataset(tmp_path)
    if as_video:
        assert_same_frames(load_dataset(clip(tmp_path / "a.mp4").parent), by_opencv(tmp_path / "a.mp4")[2:13:2])
    else:
        pictures(tmp_path / "images", [f"frame_{frame:06d}.PNG" for frame in range(2, 13, 2)])
    dataset = load_dataset(tmp_path)
    expected = [[] if x is None else [("dog", x, 2, x + 9, 9)] for x in (0, 4, 8, None, 20, None)]
    assert [objects_of(dataset, sample.truth) for sample in dataset] == expected
    assert dataset.records[0].tracks == ("0",)


def test_missed_runs_before_and_after(tmp_path, cli):
    """The detector reads from a frame's brightness whether to see the first person, and noise spoils some frames."""
    clean, attacked = "yynyyyyynn", "nnnnynnnnn"
    rows = [f"{frame},7,4,6,16,24,1,-1,-1,-1" for frame in range(1, 11) if frame != 8]
    sequence(tmp_path / "walk", rows + [f"{frame},9,30,8,30,32,1,-1,-1,-1" for frame in range(1, 11)], 10)
    for frame in range(10):
        Image.new("RGB", (WIDTH, HEIGHT), (20 * frame + 20,) * 3).save(
            tmp_path / "walk" / "img1" / f"{frame + 1:06d}.png"
        )

    def predict(images):
        sees = (attacked if images.std() > 0.001 else clean)[round(float(images.mean()) * 255 / 20) - 1] == "y"
        return [{"boxes": [[4, 6, 20, 30], [30, 8, 60, 40]], "labels": [0, 0], "scores": [0.9 if sees else 0.1, 0.9]}]

    detector = art_od.as_detector(predict, class_names=["person"])
    (row,) = art_od.evaluate(detector, "noise", tmp_path / "walk", out=tmp_path / "run").rows
    figures = [
        [track["track"], track["frames"], *track["clean"].values(), *track["adversarial"].values()]
        for track in row["tracks"]
    ]
    assert figures == [["7", 9, pytest.approx(300 / 9), 2, 0.2, pytest.approx(800 / 9), 4, 0.4], ["9", 10, *[0] * 6]]
    assert row["resampled"] == {"unit": "blocks of frames", "count": 3} and "not independent" in row["notes"][-1]

    page = (tmp_path / "run" / "report.html").read_text()
    animation = Image.open(io.BytesIO(base64.b64decode(re.search(r'data:image/webp;base64,([^"]+)', page)[1])))
    assert (animation.n_frames, animation.size, "Longest missed run" in page) == (10, (2 * WIDTH, HEIGHT), True)
    assert {
        each["resampled"]
        for each in art_od.compare(tmp_path / "run", shutil.copytree(tmp_path / "run", tmp_path / "copy")).differences
    } == {3}


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(lengths=st.lists(st.integers(1, 200), min_size=1, max_size=7))
def test_neighbouring_frames_share_a_unit(lengths):
    clips = np.repeat(np.arange(len(lengths)), lengths)
    units = np.array(units_of([Frame(str(clip), number, None, []) for number, clip in enumerate(clips)]))
    assert set(np.diff(units)) <= {0, 1} and np.diff(units)[np.diff(clips) > 0].all()
    assert (units == clips).all() if len(lengths) >= 5 else units[-1] < np.sqrt(len(clips)) + len(lengths)


def test_repeating_frames_does_not_narrow_the_interval(tmp_path, toy):
    widths = []
    for repeats in (1, 8):
        for number in range(6):
            folder = sequence(tmp_path / str(repeats) / str(number), [], repeats)
            shutil.rmtree(folder / "gt")
            for file in (folder / "img1").iterdir():
                Image.fromarray(astronaut()[60 * number :: 3, ::4][:HEIGHT, :WIDTH]).save(file)
        low, high = art_od.evaluate(
            toy, "auto", tmp_path / str(repeats), protocol=art_od.Protocol(queries=1, epsilon=2)
        ).rows[0]["intervals"]["pooled_ap50_drop"]
        widths.append(high - low)
    assert widths[1] > 0.8 * widths[0] > 0
