"""The twin against the node tests that come with the onnx package."""

import functools
import re

import numpy as np
import onnx
import pytest
import torch

from art_od.estimators.exported.onnx.graph import Graph, as_tensor
from art_od.estimators.exported.onnx.operators import OPERATORS
from art_od.estimators.exported.onnx.twin import Twin, unknown_operators

pytestmark = pytest.mark.slow

TYPES = {"float16", "float32", "float64", "bool", "int8", "uint8", "int16", "int32", "int64"}
# What no detector's export uses. A file that does gets no twin, or fails the comparison at loading.
LEFT_OUT = re.compile(
    "training|_expanded|tf_crop_and_resize|roialign_mode_max|maxpool_with_argmax|dropout_random|quantizelinear_u?int[24]"
    # Here onnxruntime, which the twin equals, differs from the test's expected values.
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)
if onnx.__version__.startswith("1.21."):  # Later releases have corrected the values that these expect.
    LEFT_OUT = re.compile(f"{LEFT_OUT.pattern}|qlinearmatmul_.D_int8|downsample_scales_(linear|cubic)_align_corners")
WITHOUT_NODE_TESTS = {"Silu"}


@functools.cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with np.errstate(all="ignore"):
        collected = collect_testcases(None)
    by_kind = {}
    for case in collected:
        values = [each for inputs, outputs in case.data_sets for each in (*inputs, *outputs)]
        arrays = [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]
        is_plain = all(isinstance(v, np.ndarray | np.generic) and v.dtype.name in TYPES for v in arrays)
        if is_plain and not LEFT_OUT.search(case.name) and len(case.model.graph.node) == 1:
            count = len(case.data_sets[0][0])
            by_kind.setdefault(case.model.graph.node[0].op_type, []).append((case, arrays[:count], arrays[count:]))
    return by_kind


def differences(case, inputs, outputs, *, constant_from):
    """With the inputs from `constant_from` on as weights, which is when torch's own layers take over."""
    graph, names = Graph.of(case.model), [each.name for each in case.model.graph.input]
    assert not unknown_operators(graph)
    given = list(zip(names, map(as_tensor, inputs), strict=True))
    graph.constants |= dict(given[constant_from:])
    # Layer norms and the like also give their statistics, which only training reads.
    if case.model.graph.node[0].op_type == "LayerNormalization":
        graph.outputs, outputs = graph.outputs[:1], outputs[:1]
    results = Twin(graph)(dict(given[:constant_from]))
    for name, expected in zip(graph.outputs, outputs, strict=True):
        tolerance = 2e-3 if expected.dtype == np.float16 else 2e-5
        found = results[name].numpy()
        if found.shape != expected.shape or not np.allclose(found, expected, 1e-3, tolerance, equal_nan=True):
            yield case.name


def test_each_operator_passes_its_node_tests():
    kinds = {*OPERATORS, "If", "ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"} - WITHOUT_NODE_TESTS
    assert not kinds - cases().keys()
    failures = []
    for case, inputs, outputs in (each for kind in sorted(kinds) for each in cases()[kind]):
        try:
            for constant_from in (1, len(inputs)):
                failures += differences(case, inputs, outputs, constant_from=constant_from)
        except Exception as error:
            failures.append(f"{case.name}: {error!r}"[:200])
    assert not failures, "\n".join(failures)
    assert sum(len(cases()[kind]) for kind in kinds) > 600


def test_the_first_rounding_has_the_same_levels_and_is_steepest_at_their_boundaries():
    x = torch.linspace(1, 2, 1001, requires_grad=True)
    levels = OPERATORS["QuantizeLinear"](x, torch.tensor(1.0), is_first=True)
    (slopes,) = torch.autograd.grad(levels.sum(), x)
    assert levels.equal(x.round()) and slopes.argmax() == 500 and slopes[500] > 5 * slopes[0]
    assert float(slopes.mean()) == pytest.approx(1, abs=0.01)


def test_the_gradient_goes_through_rounding_but_not_past_the_range():
    x = torch.tensor([-3.0, 0.26, 7.4, 200.0], requires_grad=True)
    scale, zero = torch.tensor(0.5), torch.tensor(0, dtype=torch.uint8)
    restored = OPERATORS["DequantizeLinear"](OPERATORS["QuantizeLinear"](x, scale, zero), scale, zero)
    assert restored.tolist() == [0, 0.5, 7.5, 127.5]
    assert torch.autograd.grad(restored.sum(), x)[0].tolist() == [0, 1, 1, 0]
