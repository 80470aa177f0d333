"""Writing an ONNX graph as expressions: `graph.Relu(frames @ weight + bias)`."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch

OPSET = 18
END = np.iinfo(np.int64).max  # of a slice


@dataclass(frozen=True)
class Value:
    graph: "Graph"
    name: str

    def __add__(self, other: Any) -> "Value":
        return self.graph.Add(self, other)

    def __sub__(self, other: Any) -> "Value":
        return self.graph.Sub(self, other)

    def __mul__(self, other: Any) -> "Value":
        return self.graph.Mul(self, other)

    def __truediv__(self, other: Any) -> "Value":
        """Of integers, this rounds towards zero."""
        return self.graph.Div(self, other)

    def __matmul__(self, other: Any) -> "Value":
        return self.graph.MatMul(self, other)

    def __getitem__(self, rows: slice) -> "Value":
        """Its bounds are integers, or values with one element."""
        bounds = rows.start or 0, END if rows.stop is None else rows.stop
        return self.graph.Slice(self, *(b if isinstance(b, Value) else [b] for b in bounds), [0])

    def reshape(self, *shape: int) -> "Value":
        """0 keeps an axis as it is."""
        return self.graph.Reshape(self, shape)

    def permute(self, *order: int) -> "Value":
        return self.graph.Transpose(self, perm=order)

    def length(self) -> "Value":
        return self.graph.Shape(self, end=1)


class Graph:
    """Each capitalised attribute is that ONNX operator. Numbers and arrays become constants."""

    def __init__(self, counter: Iterator[int] | None = None) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self._counter = counter or itertools.count()

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return lambda *inputs, **attributes: self.node(operator, 1, *inputs, **attributes)[0]

    def node(self, operator: str, results: int, *inputs: Any, **attributes: Any) -> list[Value]:
        outputs, names = [self.new() for _ in range(results)], list(map(self._name_of, inputs))
        self.nodes.append(
            onnx.helper.make_node(operator, names, [own.name for own in outputs], **attributes)
        )
        return outputs

    def new(self, name: str = "") -> Value:
        return Value(self, name or f"v{next(self._counter)}")

    def body(self) -> "Graph":
        """A graph for a loop within this one."""
        return Graph(self._counter)

    def include(self, model: onnx.ModelProto, given: Value) -> list[Value]:
        """The outputs of another model, which has one input."""
        inner = onnx.compose.add_prefix_graph(model.graph, f"{self.new().name}_")
        self.rename(given, inner.input[0].name)
        self.nodes += inner.node
        self.constants += inner.initializer
        self.functions += model.functions
        return [self.new(output.name) for output in inner.output]

    def rename(self, value: Value, name: str) -> Value:
        self.nodes.append(onnx.helper.make_node("Identity", [value.name], [name]))
        return self.new(name)

    def finished(self, inputs: dict[Value, Any], outputs: dict[Value, Any]) -> onnx.GraphProto:
        """Each maps values of float32 to their shapes."""
        declared = (
            [
                onnx.helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, shape)
                for value, shape in own.items()
            ]
            for own in (inputs, outputs)
        )
        return onnx.helper.make_graph(
            self.nodes, self.new().name, next(declared), next(declared), self.constants
        )

    def _name_of(self, value: Any) -> str:
        if isinstance(value, Value):
            return value.name
        array = np.asarray(value.detach() if isinstance(value, torch.Tensor) else value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(onnx.numpy_helper.from_array(array, self.new().name))
        return self.constants[-1].name
