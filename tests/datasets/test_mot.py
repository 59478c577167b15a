"""The MOT format as the challenge, CVAT and X-AnyLabeling write it."""

import pytest

from art_od import UsageError, load_dataset
from tests.datasets.writers import objects_of, pictures, write


def rows(*frames, kind=1):
    return "".join(f"{frame},1,2,2,9,9,1,{kind},1.0\n" for frame in frames)


def boxed(dataset):
    return [record.path.stem for record, sample in zip(dataset.records, dataset, strict=True) if len(sample.truth)]


@pytest.mark.parametrize(
    ("names", "frame", "expected"),
    [
        (["000003", "000004", "000008"], 4, "000004"),
        (["0", "1", "2"], 0, "0"),
        (["0", "1", "2"], 1, "1"),
        (["img1", "img2", "img10"], 2, "img10"),
        (["frame_000000", "frame_000005", "frame_000015"], 3, "frame_000015"),
        (["B", "a", "7"], 2, "B"),
        (["day/b", "night/a"], 1, "b"),
        (["20240101_120000123", "20240101_120000124"], 20240101120000123, "20240101_120000123"),
    ],
)
def test_cvat_numbers_an_image_by_its_name_or_else_by_its_place(tmp_path, names, frame, expected):
    pictures(tmp_path / "img1", [f"{name}.png" for name in names])
    write(tmp_path / "gt" / "labels.txt", "car")
    write(tmp_path / "gt" / "gt.txt", rows(frame))
    dataset = load_dataset(tmp_path)
    assert (boxed(dataset), len(dataset), bool(dataset.notes)) == ([expected], len(names), "img10" in names)


@pytest.mark.parametrize(
    ("names", "frame", "expected"),
    [(["0", "1", "3"], 4, "3"), (["img1", "img2", "img10"], 2, "img2"), (["img11", "img12"], 12, "img12")],
)
def test_other_sequences_count_from_one(tmp_path, names, frame, expected):
    pictures(tmp_path / "img1", [f"{name}.png" for name in names])
    assert boxed(load_dataset(write(tmp_path / "gt" / "gt.txt", rows(frame)))) == [expected]


def test_anylabeling_counts_classes_from_zero_and_keeps_its_files_together(tmp_path):
    pictures(tmp_path, ["walk-00000.png", "walk-00005.png"])
    write(tmp_path / "seqinfo.ini", f"[Sequence]\nname = MOT\nimdir = {tmp_path.name}\nframerate = 30\n")
    write(tmp_path / "gt.txt", rows(5))
    unnamed = load_dataset(tmp_path)
    assert (boxed(unnamed), unnamed.class_names, "classes.txt" in unnamed.notes[0]) == (["walk-00005"], ("1",), True)
    write(tmp_path / "classes.txt", "#1 cat\ndog\n")
    dataset = load_dataset(tmp_path)
    assert objects_of(dataset, dataset[1].truth) == [("dog", 2, 2, 11, 11)]


def test_boxes_under_another_name_are_not_passed_over(tmp_path):
    pictures(tmp_path / "img1", ["1.png"])
    write(tmp_path / "seqinfo.ini", "[Sequence]\nname=MOT17-02\n")
    write(tmp_path / "det" / "det.txt", rows(1))
    assert not load_dataset(tmp_path).annotated
    file = write(tmp_path / "gt" / "gt_val_half.txt", rows(1))
    with pytest.raises(UsageError, match=r"gt_val_half\.txt: this looks like annotations"):
        load_dataset(tmp_path)
    file.rename(tmp_path / "gt.txt")
    assert load_dataset(tmp_path).class_names == ("person",)


@pytest.mark.parametrize(
    ("folder", "name", "areas"), [("MOT20-01", "", [-1]), ("mine", "MOT20-03", [-1]), ("MOT17-02", "MOT17-02", [])]
)
def test_only_mot20_excuses_a_detection_on_a_pushed_vehicle(tmp_path, folder, name, areas):
    pictures(tmp_path / folder / "img1", ["1.png"])
    write(tmp_path / folder / "seqinfo.ini", f"[Sequence]\nname={name}\n")
    write(tmp_path / folder / "gt" / "gt.txt", "1,1,2,2,9,9,0,6,1\n")
    assert load_dataset(tmp_path)[0].truth.area.tolist() == areas


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('1,1,"1,338",2,9,9,1,1,1', "'1,338' is not a number"),
        ("1,1,1,338,2,9,9,1,1,1", "10 values, and the first has 9"),
        ("1\t1\t2,5\t2\t9\t9\t1\t1\t1", "'2,5' is not a number"),
        ("#DIV/0!,1,2,2,9,9,1,1,1", "'#DIV/0!' is not a number"),
        ("#N/A,1,2,2,9,9,1,1,1", "'#N/A' is not a number"),
        ("1,1,2,2,9,9,1,1.5,1", "class 1.5 is unknown"),
    ],
)
def test_what_a_spreadsheet_makes_of_a_row_is_refused(tmp_path, row, message):
    pictures(tmp_path / "img1", ["1.png"])
    write(tmp_path / "gt" / "gt.txt", f'# checked\n"1","1","2","2","9","9","1","1","1"\n{row}\n')
    with pytest.raises(UsageError, match=f"line 3: .*{message}"):
        load_dataset(tmp_path)
