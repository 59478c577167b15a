import cv2
import numpy as np
import pytest
import torch
from torch import nn

import art_od
from art_od.testing import check_detector
from art_od_darknet.config import read_config
from art_od_darknet.network import Network


def convolution(filters, size=3, stride=1, activation="leaky", norm=1):
    shape = f"filters={filters}\nsize={size}\nstride={stride}\npad=1"
    return f"[convolutional]\nbatch_normalize={norm}\n{shape}\nactivation={activation}\n"


def yolo_head(mask, extra="", activation="linear"):
    head = f"[yolo]\nmask={mask}\nanchors=6,8, 14,10, 20,30, 40,24\nclasses=2\nnum=4\n{extra}\n"
    return convolution(14, 1, activation=activation, norm=0) + head


NET, POOL = "[net]\nwidth=96\nheight=64\nchannels=3\n", "[maxpool]\nsize=2\nstride=2\n"
V2 = [
    *(convolution(8), POOL, convolution(8), POOL, convolution(8), "[route]\nlayers=-3\n[reorg]\nstride=2\n"),
    *("[route]\nlayers=-1,-3\n", convolution(14, 1, activation="linear", norm=0)),
    "[region]\nanchors=2,3, 6,4\nclasses=2\ncoords=4\nnum=2\nsoftmax=1\nthresh=.6\nobject_scale=5\nrescore=0\n",
]
V3 = [
    *(convolution(8, stride=2), convolution(8, 1), "[shortcut]\nfrom=-2\nactivation=linear\n", POOL),
    *(
        "[maxpool]\nsize=2\nstride=1\n",
        yolo_head("2,3"),
        "[route]\nlayers=-3\n[upsample]\nstride=2\n[route]\nlayers=-1,2\n",
    ),
    yolo_head("0,1"),
]
V4 = [
    *(
        convolution(8, stride=2, activation="mish"),
        "[route]\nlayers=-1\ngroups=2\ngroup_id=1\n",
        convolution(8, stride=2),
    ),
    *("[maxpool]\nsize=5\nstride=1\n[route]\nlayers=-1,-2\n", yolo_head("1,2", "scale_x_y=1.2\niou_loss=giou")),
]
FAMILIES = pytest.mark.parametrize("layers", [V2, V3, V4], ids=["v2", "v3", "v4"])


def write_model(folder, layers, header=(0, 2, 0, 0, 0)):
    """A configuration with seeded weights, in Darknet's own files."""
    path, random = folder / "net.cfg", np.random.default_rng(0)
    path.write_text(NET + "".join(layers))
    (folder / "classes.names").write_text("cat\ndog\n")
    values = []
    for layer in Network(read_config(path)).layers:
        if isinstance(layer, nn.Sequential) and isinstance(layer[0], nn.Conv2d):
            weight = layer[0].weight
            values.append(random.normal(0, 0.2, len(weight)))
            values += [random.uniform(0.5, 1, len(weight)) for _ in range(3 * isinstance(layer[1], nn.BatchNorm2d))]
            values.append(random.normal(0, weight[0].numel() ** -0.5, weight.numel()))
    path.with_suffix(".weights").write_bytes(np.int32(header).tobytes() + np.float32(np.concatenate(values)).tobytes())
    return path


def opencv_rows(path, x, size):
    """Centre x, centre y, width, height, objectness and scores for each candidate."""
    network = cv2.dnn.readNetFromDarknet(str(path), str(path.with_suffix(".weights")))
    network.setInput(cv2.dnn.blobFromImage(x[0].transpose(1, 2, 0), size=size))
    names = sorted(network.getUnconnectedOutLayersNames(), key=network.getLayerId)
    return np.concatenate(network.forward(names))


def assert_same_candidates(detector, x, rows, tolerance):
    (ours,) = detector.query(torch.from_numpy(x)).candidates()
    boxes = ours.boxes.numpy() / ([x.shape[3], x.shape[2]] * 2)
    np.testing.assert_allclose((boxes[:, :2] + boxes[:, 2:]) / 2, rows[:, :2], atol=tolerance)
    np.testing.assert_allclose(boxes[:, 2:] - boxes[:, :2], rows[:, 2:4], rtol=10 * tolerance)
    np.testing.assert_allclose(ours.objectness.sigmoid(), rows[:, 4], atol=tolerance)
    reported = rows[:, 5:] > 0  # OpenCV sets low scores to zero.
    assert reported.any()
    np.testing.assert_allclose(ours.scores.numpy()[reported], rows[:, 5:][reported], atol=tolerance)


@FAMILIES
def test_candidates_equal_opencvs(tmp_path, photo, layers):
    path = write_model(tmp_path, [layer.replace("thresh=.6", "thresh=.01") for layer in layers])
    assert_same_candidates(
        art_od.load_detector(f"darknet:{path}", device="cpu"), photo, opencv_rows(path, photo, (96, 64)), 1e-4
    )


def test_trained_candidates_equal_opencvs(shared, yolo, photo):
    path = shared / "models" / "yolo-fastest" / "yolo-fastest-1.1-xl.cfg"
    # OpenCV adds 1e-6 to the variance in batch normalisation, where the Darknet that trained this model adds 1e-5.
    same_epsilon = art_od.load_detector(f"darknet:{path}", device="cpu")
    for module in same_epsilon.model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eps = 1e-6
    assert_same_candidates(same_epsilon, photo, opencv_rows(path, photo, (320, 320)), 1e-3)
    assert yolo.class_names[yolo.predict(photo)[0]["labels"][0]] == "person"


@pytest.mark.long
@pytest.mark.parametrize(("model", "opencv_ap50"), [("yolo", 39.3), ("small_yolo", 30.9)])
def test_ap50_is_that_of_opencvs_reader(request, coco, model, opencv_ap50):
    (row,) = art_od.evaluate(request.getfixturevalue(model), "noise", coco).rows
    assert row["clean"]["ap50"] == pytest.approx(opencv_ap50, abs=1)


@FAMILIES
@pytest.mark.parametrize("options", ["", ",letterbox=true"])
def test_conformance_and_finite_differences(tmp_path, photo, layers, options):
    detector = art_od.load_detector(f"darknet:{write_model(tmp_path, layers)}{options}", device="cpu")
    check_detector(detector)
    detector.model.double()
    images, target = (
        torch.from_numpy(photo).double().requires_grad_(),
        art_od.Detections.from_dict({"boxes": [[30, 40, 110, 150]], "labels": [1]}),
    )
    (gradient,) = torch.autograd.grad(detector.query(images).loss([target]), images)
    ahead, behind = (detector.query(images.detach() + sign * 1e-7 * gradient.sign()).loss([target]) for sign in (1, -1))
    assert (ahead - behind).item() / 2e-7 == pytest.approx(gradient.abs().sum().item(), rel=0.02)


def test_the_trained_model_conforms(small_yolo):
    check_detector(small_yolo)


@FAMILIES
def test_training_on_the_loss_teaches_the_box(tmp_path, layers):
    detector = art_od.load_detector(f"darknet:{write_model(tmp_path, layers)},letterbox=true", device="cpu")
    image, target = torch.zeros(1, 3, 64, 64), art_od.Detections.from_dict({"boxes": [[25, 9, 47, 41]], "labels": [1]})
    maps = [torch.full_like(each, -1).requires_grad_() for each in detector.pass_type(detector, image).outputs[0]]
    optimiser = torch.optim.Adam(maps, 0.1)
    for _ in range(120):
        result = detector.pass_type(detector, image)
        result.outputs = maps, []
        optimiser.zero_grad()
        sum(result.loss([target])[0].values()).backward()
        optimiser.step()
    best = result.predictions()[0].best(1)
    assert (best.labels.item(), best.scores.item() > 0.8) == (1, True)
    assert best.boxes[0].tolist() == pytest.approx([25, 9, 47, 41], abs=1.5)


def test_files_as_people_save_them(tmp_path, photo):
    path = write_model(tmp_path, V3)
    expected = art_od.load_detector(f"darknet:{path}")
    write_model(tmp_path, V3, header=(0, 1, 0, 0))
    path.write_bytes(b"\xef\xbb\xbf# a comment\r\n" + path.read_bytes().replace(b"=", b" = ").replace(b"\n", b" \r\n"))
    (tmp_path / "classes.names").write_bytes(b"\xef\xbb\xbfcat \r\ndog\r\n\r\n")
    assert art_od.load_detector(f"darknet:{path}").fingerprint == expected.fingerprint


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("net.weights", lambda data: data[:-8], "net.weights.*cut short"),
        ("classes.names", lambda data: data + b"bird\n", "3 names.*2 classes"),
        ("net.cfg", lambda data: data.replace(b"[upsample]", b"[sam]"), r"line \d+: \[sam\] is not supported"),
        ("net.cfg", lambda data: data.replace(b"filters=14", b"filters=14\nxnor=1"), "xnor=1, which is not supported"),
        ("net.cfg", lambda data: data.replace(b"from=-2", b"from=-20"), "does not exist"),
        ("net.cfg", lambda data: data.replace(b"filters=14", b"filters=15"), "needs filters=14"),
        ("net.cfg", lambda data: data.replace(b"width=96", b"width=wide"), "not a number"),
    ],
)
def test_broken_files_are_named(tmp_path, file, change, cause):
    path = write_model(tmp_path, V3)
    (tmp_path / file).write_bytes(change((tmp_path / file).read_bytes()))
    with pytest.raises(art_od.UsageError, match=cause):
        art_od.load_detector(f"darknet:{path}")
