"""A short notation for ONNX graphs, in which an expression adds its operators to a graph.

    graph = Graph()
    frames = graph.new_value("frames")
    outputs = graph.Relu(frames @ weight + bias)      # Adds MatMul, Add and Relu, and two constants
    proto = graph.to_proto({frames: ("frames", 40)}, {outputs: ("frames", 61)})

Nothing is computed here. A `Value` is only the name of a tensor that will exist when the file runs.
The operators are described at https://onnx.ai/onnx/operators/.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch

OPSET = 18  # The version of ONNX's operator set that exported files use.

_END_OF_AXIS = np.iinfo(np.int64).max  # ONNX's Slice has no other way to leave its end open.

Shape = Sequence[int | str]  # A string names an axis whose size is known only at run time.


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. Its operators and methods add nodes, and act like those of torch."""

    graph: "Graph"
    name: str

    def __add__(self, other: Any) -> "Value":
        return self.graph.Add(self, other)

    def __sub__(self, other: Any) -> "Value":
        return self.graph.Sub(self, other)

    def __mul__(self, other: Any) -> "Value":
        return self.graph.Mul(self, other)

    def __floordiv__(self, other: Any) -> "Value":
        """Divide integers that are not negative. ONNX's Div rounds their quotient towards zero."""
        return self.graph.Div(self, other)

    def __matmul__(self, other: Any) -> "Value":
        return self.graph.MatMul(self, other)

    def __getitem__(self, rows: slice) -> "Value":
        """Slice the first axis. The start is an integer, and the stop is a value of shape (1,)."""
        start = [rows.start or 0]
        stop = [_END_OF_AXIS] if rows.stop is None else rows.stop
        axes = [0]
        return self.graph.Slice(self, start, stop, axes)

    def reshape(self, *shape: int) -> "Value":
        """Return the value in another shape. A size of 0 keeps that axis, and -1 takes the rest."""
        return self.graph.Reshape(self, shape)

    def permute(self, *axes: int) -> "Value":
        """Return the value with its axes in another order."""
        return self.graph.Transpose(self, perm=axes)

    def count_rows(self) -> "Value":
        """Return the size of the first axis, as a value of shape (1,)."""
        return self.graph.Shape(self, end=1)


class Graph:
    """The nodes and the constants of an ONNX graph that is being written.

    Every ONNX operator is a method, such as `graph.Concat(a, b, axis=1)`. Positional arguments are
    the operator's inputs, and keyword arguments are its attributes. An input that is not a `Value`
    becomes a constant of float32 or int64.

    Attributes:
        functions: The ONNX functions that included models define. The finished model needs them.
    """

    def __init__(self, name_numbers: Iterator[int] | None = None) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        # The counter behind the names v0, v1 and so on. A subgraph shares that of its parent.
        self._name_numbers = name_numbers or itertools.count()
        self.functions: list[onnx.FunctionProto] = []

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        def add_operator(*inputs: Any, **attributes: Any) -> Value:
            (output,) = self.add_node(operator, *inputs, output_count=1, **attributes)
            return output

        return add_operator

    def add_node(
        self, operator: str, *inputs: Any, output_count: int, **attributes: Any
    ) -> list[Value]:
        """Add an operator, and return its outputs. Call this for one that has several outputs."""
        input_names = [self._as_value(operand).name for operand in inputs]
        outputs = [self.new_value() for _ in range(output_count)]
        output_names = [output.name for output in outputs]
        self._nodes.append(onnx.helper.make_node(operator, input_names, output_names, **attributes))
        return outputs

    def new_value(self, name: str = "") -> Value:
        """Return a value that no node computes yet, such as an input. The default name is new."""
        return Value(self, name or self._make_unique_name())

    def new_subgraph(self) -> "Graph":
        """Return an empty graph for the body of a loop. Its names will differ from this graph's."""
        return Graph(self._name_numbers)

    def add_alias(self, value: Value, name: str) -> Value:
        """Make `value` available under a second name, and return the value of that name."""
        self._nodes.append(onnx.helper.make_node("Identity", [value.name], [name]))
        return Value(self, name)

    def include(self, model: onnx.ModelProto, model_input: Value) -> list[Value]:
        """Copy a model that has one input into this graph, and return its outputs."""
        included = onnx.compose.add_prefix_graph(model.graph, f"{self._make_unique_name()}_")
        self.add_alias(model_input, included.input[0].name)
        self._nodes += included.node
        self._constants += included.initializer
        self.functions += model.functions
        return [Value(self, output.name) for output in included.output]

    def to_proto(
        self, inputs: Mapping[Value, Shape], outputs: Mapping[Value, Shape]
    ) -> onnx.GraphProto:
        """Return the finished graph. Its inputs and outputs are float32, in the given shapes."""
        name = self._make_unique_name()
        return onnx.helper.make_graph(
            self._nodes, name, _declare_floats(inputs), _declare_floats(outputs), self._constants
        )

    def _as_value(self, operand: Any) -> Value:
        """Return `operand` if it is a value. Add a number, list, array or tensor as a constant."""
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, torch.Tensor):
            operand = operand.detach()
        array = np.asarray(operand)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        constant = self.new_value()
        self._constants.append(onnx.numpy_helper.from_array(array, constant.name))
        return constant

    def _make_unique_name(self) -> str:
        return f"v{next(self._name_numbers)}"


def _declare_floats(shapes: Mapping[Value, Shape]) -> list[onnx.ValueInfoProto]:
    """Return ONNX's description of each value, as a float32 tensor of its shape."""
    return [
        onnx.helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, shape)
        for value, shape in shapes.items()
    ]
