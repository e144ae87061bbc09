"""Writes a link model: one ONNX graph that holds every expert and their mix, and its manifest.

The graph is built by hand so that each expert's weights are one flat input with a default. A drone then swaps
weights without a new graph, and without the onnx package.
"""

import hashlib
import math
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onboard.files import write_atomic
from onboard.links.experts import FORMAT, Floats, Manifest
from training import lstm
from training.qls import INPUT_GAIN

OPSET, IR_VERSION = 17, 8  # old enough for every onnxruntime that we support
ONNX_GATES = [0, 3, 1, 2]  # of an LSTM: torch's are i f g o, ONNX's i o f g


class Graph:
    """Builds nodes. An argument that is not a name becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, shape: list[int | str], default: Floats | None = None) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        if default is not None:
            self._constants.append(numpy_helper.from_array(default, name))
        return name

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._constants.append(numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return self._constants[-1].name

    def many(self, kind: str, count: int, *arguments: Any, **attributes: Any) -> list[str]:
        outputs = [f"n{len(self._nodes)}_{i}" for i in range(count)]
        self._nodes.append(helper.make_node(kind, [self._name(a) for a in arguments], outputs, **attributes))
        return outputs

    def op(self, kind: str, *arguments: Any, **attributes: Any) -> str:
        return self.many(kind, 1, *arguments, **attributes)[0]

    def unflatten(self, flat: Any, shapes: list[tuple[int, ...]]) -> list[str]:
        parts = self.many("Split", len(shapes), flat, [math.prod(shape) for shape in shapes])
        return [self.op("Reshape", p, s) if len(s) > 1 else p for p, s in zip(parts, shapes, strict=True)]

    def finish(self, outputs: dict[str, tuple[str, list[int | str]]]) -> bytes:
        self._nodes += [helper.make_node("Identity", [value], [name]) for name, (value, _) in outputs.items()]
        results = [helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n, (_, shape) in outputs.items()]
        graph = helper.make_graph(self._nodes, "hedgehop", self._inputs, results, self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
        onnx.checker.check_model(model)
        data: bytes = model.SerializeToString()
        return data


def _qls(graph: Graph, values: str, layers: tuple[int, ...], flat: Any) -> str:
    parts = graph.unflatten(flat, [s for inputs, outputs in pairwise(layers) for s in ((outputs, inputs), (outputs,))])
    for matrix, biases in zip(parts[::2], parts[1::2], strict=True):
        values = graph.op("Sigmoid", graph.op("Gemm", values, matrix, biases, transB=1))
    return values


def _lstm(graph: Graph, inputs: str, flat: str) -> str:
    hidden, shapes, order, at = lstm.HIDDEN, [], [], 0
    for width in (lstm.COLUMNS.shape[1], *[hidden] * (lstm.LAYERS - 1)):
        shapes += [(1, 4 * hidden, width), (1, 4 * hidden, hidden), (1, 8 * hidden)]
        for size in (hidden * width, hidden * hidden, hidden, hidden):
            order.append(at + np.arange(4 * size).reshape(4, -1)[ONNX_GATES].ravel())
            at += 4 * size
    order.append(at + np.arange(hidden + 1))
    parts = graph.unflatten(graph.op("Gather", flat, np.concatenate(order)), [*shapes, (1, hidden), (1,)])
    steps = graph.op("Transpose", graph.op("Gather", inputs, lstm.COLUMNS, axis=1), perm=[1, 0, 2])
    for layer in range(lstm.LAYERS):
        every, last = graph.many("LSTM", 2, steps, *parts[3 * layer : 3 * layer + 3], hidden_size=hidden)
        if layer < lstm.LAYERS - 1:
            steps = graph.op("Squeeze", every, [1])
    return graph.op("Sigmoid", graph.op("Gemm", graph.op("Squeeze", last, [0]), *parts[-2:], transB=1))


def link_graph(
    width: int, layers: tuple[int, ...], offline: Floats, recurrent: Floats | None, factors: Floats
) -> tuple[bytes, tuple[str, ...]]:
    """The graph and its experts: offline and online QLS and, with `recurrent` weights, the LSTM and measurement."""
    graph = Graph()
    rows = graph.op("Clip", graph.input("rows", ["links", width]), 0.0, 1.0)
    inputs = graph.op("Mul", graph.op("Sub", rows, 0.5), INPUT_GAIN)
    current = graph.op("Slice", inputs, [0], [layers[0]], [1])
    experts = {
        "offline": _qls(graph, current, layers, offline),
        "online": _qls(graph, current, layers, graph.input("online", [len(offline)], offline)),
    }
    if recurrent is not None:
        experts["lstm"] = _lstm(graph, inputs, graph.input("lstm", [len(recurrent)], recurrent))
        experts["measured"] = graph.op("Slice", rows, [0], [1], [1])
    forecasts = graph.op("Concat", *experts.values(), axis=1)
    mixed = graph.op("MatMul", forecasts, graph.input("factors", [len(experts)], factors))
    outputs: dict[str, tuple[str, list[int | str]]] = {"mixed": (mixed, ["links"])}
    return graph.finish(outputs | {"forecasts": (forecasts, ["links", len(experts)])}), tuple(experts)


def default_weights(graph: bytes) -> dict[str, Floats]:
    model = onnx.load_from_string(graph).graph
    inputs = {item.name for item in model.input}
    return {item.name: numpy_helper.to_array(item) for item in model.initializer if item.name in inputs}


def write_model(folder: Path, name: str, graph: bytes, **described: Any) -> None:
    """`described` holds the manifest's fields, apart from the format and the hash."""
    manifest = Manifest(format=FORMAT, sha256=hashlib.sha256(graph).hexdigest(), **described)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomic(folder / f"{name}.onnx", graph, 0o644)
    write_atomic(folder / f"{name}.json", msgspec.json.format(msgspec.json.encode(manifest)) + b"\n", 0o644)
