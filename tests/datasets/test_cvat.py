"""CVAT's projects, jobs and deleted frames, shaped as its exporter writes them."""

import av
import numpy as np
import pytest

from art_od import UsageError, load_dataset
from tests.datasets.writers import HEIGHT, WIDTH, cvat_box, objects_of, pictures, write


def task(number, subset, start, stop, *, step=1, mode="interpolation"):
    size = f"<original_size><width>{WIDTH}</width><height>{HEIGHT}</height></original_size>"
    source = f"{size}<source>{number}.mp4</source>" if mode == "interpolation" else ""
    return (
        f"<id>{number}</id><size>{len(range(start, stop + 1, step))}</size><mode>{mode}</mode><subset>{subset}</subset>"
        f"<start_frame>{start}</start_frame><stop_frame>{stop}</stop_frame>"
        f"<frame_filter>{f'step={step}' * (step > 1)}</frame_filter>{source}"
    )


def export(root, meta, body):
    return write(
        root / "annotations.xml", f"<annotations><version>1.1</version><meta>{meta}</meta>{body}</annotations>"
    )


def project(root, tasks, body):
    listed = "".join(f"<task>{each}</task>" for each in tasks)
    labels = "<labels><label><name>car</name></label><label><name>wheel</name><parent>car</parent></label></labels>"
    return export(root, f"<project><tasks>{listed}</tasks>{labels}</project>", body)


def track(frames, owner=""):
    """Its box starts at the number of its frame."""
    shapes = (
        cvat_box(frame, 2, 60, 9, f'frame="{frame}" keyframe="{int(frame == frames[0])}" outside="0"')
        for frame in frames
    )
    return f'<track id="{frames[0]}" label="car" {owner}>{"".join(shapes)}</track>'


def grey_video(root, number, frames):
    """A frame's level says which it is: a hundred for each task, and ten for each frame."""
    with av.open(str(root / f"{number}.mp4"), "w") as file:
        stream = file.add_stream("libx264", 10, width=WIDTH, height=HEIGHT, options={"qp": "0"})
        for frame in range(frames):
            level = 100 * (number - 1) + 10 * frame
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((HEIGHT, WIDTH, 3), level, np.uint8))))
        file.mux(stream.encode())


def shown(dataset):
    """The task, its frame, and where the boxes start."""
    levels = [round(float(sample.image.float().mean()) / 10) for sample in dataset]
    starts = [sample.truth.boxes[:, 0].tolist() for sample in dataset]
    return [(level // 10 + 1, level % 10, own) for level, own in zip(levels, starts, strict=True)]


def boxed(dataset):
    return {record.path.name: record.truth.boxes[:, 0].tolist() for record in dataset.records}


@pytest.mark.parametrize("offset", [0, 6])
def test_each_subset_of_a_project_has_its_own_video(tmp_path, offset):
    grey_video(tmp_path, 1, 6)
    grey_video(tmp_path, 2, 3)
    body = track([4, 5], 'task_id="1" subset="Train"') + track([offset + 1], 'task_id="2" subset="Validation"')
    project(tmp_path, [task(1, "Train", 0, 5), task(2, "Validation", 0, 2)], body)
    dataset = load_dataset(tmp_path)
    assert (shown(dataset), dataset.class_names) == ([(2, 0, []), (2, 1, [offset + 1]), (2, 2, [])], ("car",))
    assert shown(load_dataset(tmp_path, split="train"))[3:] == [(1, 3, []), (1, 4, [4]), (1, 5, [5])]

    (tmp_path / "2.mp4").unlink()
    with pytest.raises(UsageError, match=r"nor its video 2\.mp4"):
        load_dataset(tmp_path)


def test_a_subset_without_tracks_is_still_a_split(tmp_path):
    grey_video(tmp_path, 1, 2)
    grey_video(tmp_path, 2, 2)
    project(tmp_path, [task(1, "Train", 0, 1), task(2, "Validation", 0, 1)], track([0], 'task_id="1" subset="Train"'))
    assert shown(load_dataset(tmp_path)) == [(2, 0, []), (2, 1, [])]


@pytest.mark.parametrize("form", ["tracks", "images"])
def test_tasks_of_one_subset_count_on_from_each_other(tmp_path, form):
    """The first task has the frames 1, 3 and 5, so the second starts at 1 + 2 * 3."""
    grey_video(tmp_path, 1, 6)
    grey_video(tmp_path, 2, 2)
    body = track([3], 'task_id="1" subset="default"') + track([8], 'task_id="2" subset="default"')
    if form == "images":
        body = "".join(
            f'<image id="{frame}" name="frame_{frame:06d}" subset="default" task_id="{1 + (frame > 5)}">'
            + cvat_box(frame, 2, 60, 9, 'label="car"') * (frame in (3, 8))
            + "</image>"
            for frame in (1, 3, 5, 7, 8)
        )
    dataset = load_dataset(project(tmp_path, [task(1, "default", 1, 5, step=2), task(2, "default", 0, 1)], body))
    assert shown(dataset) == [(1, 1, []), (1, 3, [3]), (1, 5, []), (2, 0, []), (2, 1, [8])]
    assert len({record.moment.clip for record in dataset.records}) == 2


def test_a_numbering_that_cannot_be_told_is_refused(tmp_path):
    project(
        tmp_path, [task(1, "Train", 0, 1), task(2, "Validation", 0, 8)], track([4], 'task_id="2" subset="Validation"')
    )
    with pytest.raises(UsageError, match="several tasks"):
        load_dataset(tmp_path)


def test_frames_are_not_taken_from_another_subset(tmp_path):
    pictures(tmp_path / "images" / "day", ["frame_000000.PNG"])
    project(tmp_path, [task(1, "day", 0, 0), task(2, "night", 0, 0)], track([0], 'task_id="2" subset="night"'))
    assert boxed(load_dataset(tmp_path, split="day")) == {"frame_000000.PNG": []}
    with pytest.raises(UsageError, match="neither its frames"):
        load_dataset(tmp_path, split="night")


@pytest.mark.parametrize("as_video", [False, True])
def test_deleted_frames_are_left_out(tmp_path, as_video):
    export(tmp_path, f"<task>{task(1, 'default', 0, 4)}</task>", track([0, 1, 3]))
    if as_video:
        grey_video(tmp_path, 1, 5)
    else:
        pictures(tmp_path / "images", [f"frame_{frame:06d}.PNG" for frame in (0, 1, 3, 4)])
    dataset = load_dataset(tmp_path)
    assert {sample.id: sample.truth.boxes[:, 0].tolist() for sample in dataset} == {0: [0], 1: [1], 3: [3], 4: []}
    assert dataset.notes == ["left out the frames that were deleted from the task: 2"]


def test_a_missing_frame_with_a_box_is_a_fault(tmp_path):
    export(tmp_path, f"<task>{task(1, 'default', 0, 1)}</task>", track([0, 1]))
    pictures(tmp_path / "images", ["frame_000000.PNG"])
    with pytest.raises(UsageError, match="frame_000001: this image is missing"):
        load_dataset(tmp_path)[1]


@pytest.mark.parametrize(
    "names", [["img1.png", "img10.png", "img2.png"], ["frame_1.png", "frame_5.png", "frame_9.png"]]
)
def test_tracks_through_a_task_of_images_go_by_cvats_order(tmp_path, names):
    export(tmp_path, f"<task>{task(1, 'default', 0, 2, mode='annotation')}</task>", track([1]))
    pictures(tmp_path / "images", names)
    assert boxed(load_dataset(tmp_path)) == dict(zip(names, [[], [1], []], strict=True))
    (tmp_path / "images" / names[0]).unlink()
    with pytest.raises(UsageError, match=r"3 frames.* 2 images"):
        load_dataset(tmp_path)


def test_a_job_starts_in_the_middle_of_its_video(tmp_path):
    grey_video(tmp_path, 1, 6)
    job = "<job><mode>interpolation</mode><start_frame>3</start_frame><stop_frame>4</stop_frame></job>"
    assert shown(load_dataset(export(tmp_path, job, track([4])))) == [(1, 3, []), (1, 4, [4])]
    with pytest.raises(UsageError, match="frame 5, which is not among"):
        load_dataset(export(tmp_path, job, track([5])))


def test_skeleton_tracks_and_grouped_outlines(tmp_path):
    pictures(tmp_path / "images", ["frame_000000.PNG"])
    joint = '<track id="0" label="wheel"><points frame="0" outside="0" points="5,5"/></track>'
    body = f'<track id="0" label="car"><skeleton frame="0" outside="0"/>{joint}</track>'
    for number, points in enumerate(("1,2;5,2;3,4", "11,12;15,12;13,14"), 1):
        body += f'<track id="{number}" label="car" group_id="1"><polygon frame="0" points="{points}"/></track>'
    dataset = load_dataset(export(tmp_path, f"<task>{task(1, 'default', 0, 0)}</task>", body))
    assert (objects_of(dataset, dataset[0].truth), "skeleton (1)" in dataset.notes[0]) == (
        [("car", 1, 2, 15, 14)],
        True,
    )
