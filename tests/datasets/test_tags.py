import json
from pathlib import PurePath

import pytest
from PIL import Image

import art_od
from art_od.datasets.tag_table import KnownImage, read_tag_table
from art_od.datasets.tags import in_one_spelling
from art_od.run.conditions import DataTags

IMAGES = [
    KnownImage(number, PurePath(f"/data/val/{name}.jpg"), None) for number, name in enumerate(["007", "b c", "é"])
]
TABLE = "file,time,place\n007.jpg,night,door\nb c.jpg,day,\né.jpg,night,yard\n"
TAGS = [{"time": "night", "place": "door"}, {"time": "day"}, {"time": "night", "place": "yard"}]


def read(tmp_path, text, images=IMAGES, encoding="utf-8", name="tags.csv"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return read_tag_table(tmp_path / name, images)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        "sep=;\n" + TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", " , "),
        "Our tags,,\n,,\n" + TABLE.replace("\n", ",,\n\n"),
        TABLE.replace("day,", '"day"').replace("file", ""),
        TABLE.replace("007.jpg", "7").replace("é", "e\u0301").replace("b c.jpg", r"C:\photos\val\B C.JPG"),
        TABLE + "é.jpg,Night,yard\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == (TAGS, [])


def test_a_comma_in_a_value_does_not_change_the_separator(tmp_path):
    table = read(tmp_path, "file;lux\n007.jpg;0,5\nb c.jpg;2,5\né.jpg;1,0")
    assert table.tags == [{"lux": "0,5"}, {"lux": "2,5"}, {"lux": "1,0"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.partition("\n")[2], "line 1: the first line must name the columns"),
        (TABLE + "007.jpg,day,door", "line 5: 007.jpg has another time on line 2"),
        (TABLE.replace("door", "door,wet"), "line 2: 'wet' is in column 4, which has no name"),
        (TABLE.replace("place", "Time"), "two columns are called 'time'"),
        ("time,file\nnight,007.jpg", "its first column must hold file names such as 007.jpg"),
        ("007.jpg\né.jpg", "it needs a column of file names"),
        ("", "it needs a column of file names"),
        ("file," + ",".join(f"t{n}" for n in range(501)), "501 tags, and the limit is 500"),
    ],
)
def test_a_table_in_doubt_is_refused(tmp_path, text, message):
    with pytest.raises(art_od.UsageError, match=message):
        read(tmp_path, text)


def test_other_encodings_and_workbooks_are_named(tmp_path):
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(art_od.UsageError, match="save it as UTF-8"):
            read(tmp_path, TABLE, encoding=encoding)
    with pytest.raises(art_od.UsageError, match="this is a workbook"):
        read(tmp_path, "PK", name="tags.xlsx")


def test_what_one_side_lacks_is_noted(tmp_path):
    unknown, missing = read(tmp_path, TABLE.replace("b c", "bc")).notes
    assert unknown.endswith("lacks: bc.jpg") and missing.endswith("b c.jpg")


def test_folders_tell_equal_names_apart_and_a_video_stands_for_its_frames(tmp_path):
    images = [KnownImage(n, PurePath(f"/d/{clip}/1.jpg"), clip) for n, clip in enumerate(["a.mp4", "a.mp4", "b"])]
    assert read(tmp_path, "video,time\na,day\nb/1.jpg,night", images).tags == [{"time": "day"}] * 2 + [
        {"time": "night"}
    ]
    with pytest.raises(art_od.UsageError, match="3 images are called 1"):
        read(tmp_path, "file,time\n1.jpg,day", images)


def test_spellings_are_one():
    assert in_one_spelling([{"Wet": "yes"}, {"wet ": "TRUE"}, {"wet": " "}]) == [{"Wet": "yes"}, {"Wet": "yes"}, {}]


@pytest.fixture
def pictures(tmp_path):
    for name in "ab":
        Image.new("RGB", (20, 20)).save(tmp_path / f"{name}.png")
    return tmp_path


def tags_of(path, table=None):
    return list(DataTags(art_od.load_dataset(path), table).by_id.values())


def test_further_fields_of_cocos_images_are_tags_and_a_table_goes_before_them(pictures, tmp_path_factory):
    first = {"license": 1, "time": "day", "attributes": {"lux": 3}, "extra": {"user_tags": ["wet"]}}
    images = [{"id": 1, "file_name": "a.png", **first}, {"id": 2, "file_name": "b.png", "time": "Day"}]
    (pictures / "x.json").write_text(json.dumps({"images": images, "annotations": [], "categories": []}))
    assert tags_of(pictures) == [{"time": "day", "lux": "3", "wet": "true"}, {"time": "day", "wet": "false"}]
    table = tmp_path_factory.mktemp("table") / "tags.csv"
    table.write_text("file,Time\nb.png,night")
    assert [each["time"] for each in tags_of(pictures, table)] == ["day", "night"]


def test_cvats_tags_are_tags(pictures):
    tags = '<tag label="night"/><tag label="weather"><attribute name="weather">fog</attribute></tag>'
    images = f'<image id="0" name="a.png">{tags}</image><image id="1" name="b.png"/>'
    (pictures / "annotations.xml").write_text(f"<annotations><version>1.1</version>{images}</annotations>")
    assert tags_of(pictures) == [{"night": "true", "weather": "fog"}, {"night": "false"}]


def test_labelmes_flags_are_tags(pictures):
    for name, flags in {"a": {"night": True, "wet": False}, "b": {}}.items():
        content = {"version": "5", "flags": flags, "shapes": [], "imagePath": f"{name}.png", "imageData": None}
        (pictures / f"{name}.json").write_text(json.dumps(content))
    assert tags_of(pictures) == [{"night": "true", "wet": "false"}, {"night": "false"}]


def test_a_clips_name_is_a_tag(shared):
    assert {each["video"] for each in tags_of(shared / "data" / "mot-sample")} == {"ADL-Rundle-6"}
