"""An ONNX file and its twin, as one network."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
from torch import Tensor

from art_od.core.devices import sent
from art_od.core.errors import UsageError, abridged, one_line
from art_od.core.identity import digest
from art_od.estimators.exported.metadata import read_metadata
from art_od.estimators.exported.network import Network, Trace
from art_od.estimators.exported.onnx import structure
from art_od.estimators.exported.onnx.batches import of_each
from art_od.estimators.exported.onnx.file import Runtime, read_model
from art_od.estimators.exported.onnx.graph import Graph, as_tensor, needed
from art_od.estimators.exported.onnx.inputs import Inputs
from art_od.estimators.exported.onnx.twin import Twin, unknown_operators
from art_od.estimators.exported.onnx.writing import with_weights_of


class OnnxNetwork(Network):
    is_traced_apart = True
    suffixes = (".onnx",)

    def __init__(self, path: Path) -> None:
        super().__init__()
        model, self.is_one_file = read_model(path)
        self.metadata = read_metadata({each.key: each.value for each in model.metadata_props})
        self._inputs, self._runtime = Inputs(model.graph), Runtime(model)
        self.fixed_size, self.black_level = self._inputs.size, self._inputs.black_level
        self.precision, self._digest = _precision(model), digest(self._runtime.content)
        self._before_nms: list[str] = []
        self._stages: list[str] | None = None
        try:
            self._build_twin(Graph.of(model))
        except Exception as error:
            self.no_gradient = f"its twin in torch cannot be built: {one_line(error)}"

    def shipped(self, pixels: Tensor) -> list[Tensor]:
        return [sent(each, pixels.device) for each in self.shipped_to_host(pixels)[0]]

    def shipped_to_host(self, pixels: Tensor) -> list[list[Tensor]]:
        runs = [self._runtime.run(self._inputs.arrays(each), pixels.device) for each in pixels.detach().cpu().split(1)]
        return [self._own([*map(as_tensor, outputs)]) for outputs in runs]

    def forward(self, pixels: Tensor) -> Trace:
        return self.traces(pixels)[0]

    def traces(self, pixels: Tensor, *, only_before_nms: bool = False) -> list[Trace]:
        count = len(pixels)
        if count > 1 and (self._inputs.batch > 1 or self._stages is None):
            return [trace for each in pixels.split(1) for trace in self.traces(each, only_before_nms=only_before_nms)]
        watched = structure.convolved(self.twin.nodes) if self._stages is None else self._stages
        outputs = [] if only_before_nms else self.twin.outputs
        values = self.twin(self._inputs.feed(pixels), [*outputs, *self._before_nms, *watched], count)
        if self._stages is None:
            self._stages = structure.stage_ends(self.twin.nodes, values, pixels.shape[2])
        by_name = {name: of_each(value, count) for name, value in values.items()}

        def of_image(image: int, names: list[str]) -> list[Tensor]:
            return self._own([sent(by_name[name][image], pixels.device) for name in names])

        return [
            Trace(
                of_image(image, outputs),
                of_image(image, self._before_nms),
                [by_name[n][image][0] for n in self._stages],
            )
            for image in range(count)
        ]

    def identity(self) -> str:
        return self._digest

    @contextmanager
    def changing_weights(self) -> Iterator[None]:
        """onnxruntime goes on scoring, with the twin's new weights in the graph."""
        if self.precision == "int8":
            raise UsageError(
                "a file in int8 cannot be trained; harden the float32 file that it was made from, quantise the result "
                "as before, and then measure that with `art-od breaking-point`"
            )
        yield
        self._runtime = Runtime(with_weights_of(self.twin, self._runtime.content))

    def write(self, path: Path) -> None:
        if self.is_one_file:
            path.write_bytes(self._runtime.content)
        else:
            model = onnx.load_from_string(self._runtime.content)
            onnx.save(
                model,
                path,
                "protobuf",
                save_as_external_data=True,
                location=f"{path.name}.data",
                convert_attribute=True,
            )

    def _build_twin(self, graph: Graph) -> None:
        graph.nodes = needed(graph.nodes, graph.outputs)
        if len(graph.outputs) > 3 and any(node.kind == "Loop" for node in graph.nodes):
            # torchvision pastes masks and keypoints in a loop. They follow its boxes, labels and scores.
            graph.outputs = graph.outputs[:3]
            graph.nodes = needed(graph.nodes, graph.outputs)
        last = structure.last_nms(graph)
        self.has_nms = bool(last)
        if unknown := unknown_operators(graph):
            self.no_gradient = f"it has operators that art-od cannot differentiate: {abridged(unknown)}"
            return
        for node in last:
            node.attributes["keeps_suppressed"] = True
        if len(last) == 1 and last[0] in graph.nodes:
            self._before_nms = last[0].inputs[:2]
        self.twin = Twin(graph)
        self.has_norms = any(node.kind == "BatchNormalization" for node in graph.all_nodes())

    def _own(self, outputs: list[Tensor]) -> list[Tensor]:
        batch = self._inputs.batch
        return [each[:1] if batch > 1 and each.shape[:1] == (batch,) else each for each in outputs]


def _precision(model: onnx.ModelProto) -> str:
    if any("QuantizeLinear" in node.op_type for node in model.graph.node):
        return "int8"
    weights = [*model.graph.initializer, *(each.t for node in model.graph.node for each in node.attribute)]
    return "float16" if any(each.data_type == onnx.TensorProto.FLOAT16 for each in weights) else "float32"
