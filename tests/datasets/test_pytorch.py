import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import datasets, tv_tensors
from torchvision.ops import box_convert

import art_od
from art_od.run.selection import Selection

IMAGE = torch.randint(0, 256, (3, 48, 64), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
TARGET = {"boxes": torch.tensor([[4.0, 6, 20, 30]]), "labels": torch.tensor([1])}
NAMES = ["__background__", "cat"]
PIXELS = IMAGE.permute(1, 2, 0).numpy()


class Items(torch.utils.data.Dataset):
    def __init__(self, *items):
        self.items, self.read = items, []

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        self.read.append(index)
        return self.items[index]() if callable(self.items[index]) else self.items[index]


def test_torchvisions_coco_gives_what_our_reader_gives(coco_path, coco):
    source = datasets.CocoDetection(coco_path / "val2017", coco_path / "annotations" / "instances_val2017.json")
    names = {id_: category["name"] for id_, category in source.coco.cats.items()}
    with pytest.raises(art_od.UsageError, match="wrap_dataset_for_transforms_v2"):
        art_od.load_dataset(source, class_names=names)[0]
    wrapped = datasets.wrap_dataset_for_transforms_v2(source, target_keys=["image_id", "boxes", "labels", "iscrowd"])
    dataset = art_od.load_dataset(wrapped, class_names=names)
    assert (len(dataset), dataset.class_names, dataset.class_ids) == (len(coco), coco.class_names, coco.class_ids)
    for index in (0, 1, source.ids.index(226111)):
        theirs, ours = dataset[index], coco[index]
        assert torch.equal(theirs.image, ours.image)
        torch.testing.assert_close(theirs.truth.boxes, ours.truth.boxes)
        assert theirs.truth.labels.tolist() == ours.truth.labels.tolist()


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(
    boxes=st.lists(st.tuples(st.integers(0, 30), st.integers(0, 20), st.integers(1, 30), st.integers(1, 20))),
    form=st.sampled_from(["xyxy", "xywh", "cxcywh"]),
    image=st.sampled_from([IMAGE, IMAGE / 255, tv_tensors.Image(IMAGE), PIXELS, Image.fromarray(PIXELS)]),
)
def test_every_form_of_image_and_box(boxes, form, image):
    corners = box_convert(torch.tensor(boxes).reshape(-1, 4).float(), "xywh", "xyxy")
    given = tv_tensors.BoundingBoxes(box_convert(corners, "xyxy", form), format=form, canvas_size=(48, 64))
    (sample,) = art_od.load_dataset(Items((image, {"boxes": given, "labels": [1] * len(boxes)})), class_names=NAMES)
    assert (type(sample.image), type(sample.truth.boxes)) == (torch.Tensor, torch.Tensor)
    assert (sample.image.tolist(), sample.truth.boxes.tolist()) == (IMAGE.tolist(), corners.tolist())


def test_only_the_images_in_use_are_read_and_scores_equal_those_from_files(toy, toy_data):
    files = art_od.load_dataset(toy_data)
    source = Items(*((sample.image, sample.truth.to_dict()) for sample in files))
    dataset = art_od.load_dataset(source, class_names=files.class_names)
    assert (len(dataset), source.read) == (4, [])
    ours, theirs = (art_od.evaluate(toy, "art-fgsm", data, limit=2).rows[0] for data in (files, dataset))
    assert (theirs["clean"], theirs["adversarial"]) == (ours["clean"], ours["adversarial"])
    assert (set(source.read), theirs["clean"]["ap50"] > 0) == ({0, 1}, True)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (IMAGE, "a pair"),
        ((IMAGE.float(), TARGET), "from 0 to 1"),
        ((torch.from_numpy(PIXELS), TARGET), r"\(3, H, W\)"),
        ((IMAGE, {**TARGET, "labels": [2]}), "label 2 is out of range"),
        ((IMAGE, {**TARGET, "boxes": [[20, 6, 4, 30]]}), "negative"),
        ((IMAGE, {**TARGET, "boxes": [[0.1, 0.1, 0.5, 0.5]]}), "in pixels"),
        ((IMAGE, {**TARGET, "iscrowd": [0, 0]}), "iscrowd"),
        (lambda: Image.open("nowhere.png"), "nowhere.png"),
        (lambda: (np.random.default_rng().permutation(PIXELS), TARGET), "random transforms"),
    ],
)
def test_a_bad_item_concerns_only_itself(item, message):
    dataset = art_od.load_dataset(Items((IMAGE, TARGET), item), class_names=NAMES)
    with pytest.raises(art_od.UsageError, match=rf"Items\[1\].*{message}"):
        dataset[1]
    assert [image.record.id for image in Selection(dataset, skip_bad_images=True).images] == [0]


def test_class_names_are_never_guessed():
    with pytest.raises(art_od.UsageError, match="class_names="):
        art_od.load_dataset(Items((IMAGE, TARGET)))
    with pytest.raises(art_od.UsageError, match="a length"):
        art_od.load_dataset(iter([]), class_names=NAMES)
