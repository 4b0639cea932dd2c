"""Build an ONNX graph by walking the jaxpr of a function, with one rule for each primitive."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import jax
import numpy as np
import onnx
from jax.extend.core import Jaxpr, JaxprEqn, Literal
from onnx import helper, numpy_helper

from covey.core.errors import RunError

OPSET = 21


@dataclass(frozen=True)
class Tensor:
    """A value that depends on the model's inputs. All others are arrays, worked out on export."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype


Value = Any
"""A `Tensor` or an array. Operands and results may also be the bare name of a node's output."""
Rule = Callable[..., Value | list[Value]]
"""Takes the graph, an equation and the equation's inputs, and gives its outputs."""


def unsupported(operation: str) -> RunError:
    return RunError(f"the policy uses the JAX operation {operation}, which cannot be exported")


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def integers(values: Iterable[int]) -> np.ndarray:
    return np.array(list(values), np.int64)


def _typed(value: Value, like: Any) -> Value:
    if 0 in like.shape:  # runtimes disagree about empty tensors, and these need no computing
        return np.zeros(like.shape, like.dtype)
    return Tensor(value, like.shape, like.dtype) if isinstance(value, str) else value


class Graph:
    """Equal constants and equal nodes are stored once."""

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self._rules = rules
        self._constants: dict[bytes, onnx.TensorProto] = {}
        self._nodes: dict[bytes, onnx.NodeProto] = {}

    def _name(self, value: Value) -> str:
        if isinstance(value, str | Tensor):
            return value if isinstance(value, str) else value.name
        constant = numpy_helper.from_array(np.asarray(value))
        content, constant.name = constant.SerializeToString(), f"constant_{len(self._constants)}"
        return self._constants.setdefault(content, constant).name

    def node(self, kind: str, *operands: Value, **attributes: Any) -> str:
        """Add an ONNX operator, and give the name of its output."""
        node = helper.make_node(kind, list(map(self._name, operands)), [], **attributes)
        content = node.SerializeToString()
        node.output.append(f"{kind}_{len(self._nodes)}")
        return self._nodes.setdefault(content, node).output[0]

    def cast(self, value: Value, dtype: Any) -> Value:
        if not isinstance(value, str) and value.dtype == dtype:
            return value
        name = self.node("Cast", value, to=element_type(dtype))
        return name if isinstance(value, str) else Tensor(name, value.shape, np.dtype(dtype))

    def reshape(self, value: Value, shape: Iterable[int]) -> str:
        return self.node("Reshape", value, integers(shape), allowzero=1)

    def transpose(self, value: Value, order: Iterable[int]) -> Value:
        axes = list(map(int, order))
        return value if axes == sorted(axes) else self.node("Transpose", value, perm=axes)

    def trace(self, function: Callable, *inputs: Value) -> list[Value]:
        """Add what a JAX function does to `inputs`, and give its flattened outputs."""
        shapes = (jax.ShapeDtypeStruct(each.shape, each.dtype) for each in inputs)
        return self.call(jax.make_jaxpr(function)(*shapes), inputs)

    def call(self, jaxpr: Jaxpr, inputs: Sequence[Value]) -> list[Value]:
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*jaxpr.consts, *inputs], strict=True))

        def read(atom: Any) -> Value:
            if isinstance(atom, Literal):
                return np.asarray(atom.val, cast(Any, atom.aval).dtype)
            return known[atom]

        for equation in _needed(jaxpr):
            results = self._lower(equation, list(map(read, equation.invars)))
            for variable, result in zip(equation.outvars, results, strict=True):
                known[variable] = _typed(result, variable.aval)
        return list(map(read, jaxpr.outvars))

    def _lower(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        primitive, params = equation.primitive, equation.params
        if primitive.name in ("jit", "remat2", "custom_jvp_call", "custom_vjp_call"):
            return self.call(params.get("jaxpr") or params["call_jaxpr"], inputs)
        if not any(isinstance(each, Tensor) for each in inputs):
            results = primitive.bind(*inputs, **params)
        elif primitive.name in self._rules:
            results = self._rules[primitive.name](self, equation, *inputs)
        else:
            raise unsupported(primitive.name)
        return list(results) if isinstance(results, list | tuple) else [results]

    def model(
        self, function: Callable[[dict], Mapping], inputs: Mapping[str, Any]
    ) -> onnx.ModelProto:
        """`function` maps a dict of arrays, shaped like `inputs`, to a dict with other keys."""
        outputs: dict[str, Any] = {}

        def flat(*values: Any) -> list[Any]:
            outputs.update(function(dict(zip(inputs, values, strict=True))))
            return list(outputs.values())

        results = self.trace(flat, *(_typed(name, like) for name, like in inputs.items()))
        ends = [
            helper.make_node("Identity", [self._name(result)], [name])
            for name, result in zip(outputs, results, strict=True)
        ]
        nodes, used = [], set(outputs)
        for node in reversed([*self._nodes.values(), *ends]):
            if node.output[0] in used:
                nodes.append(node)
                used.update(node.input)
        constants = [each for each in self._constants.values() if each.name in used]
        graph = helper.make_graph(nodes[::-1], "covey", _ports(inputs), _ports(outputs), constants)
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        onnx.checker.check_model(model, full_check=True)
        return model


def _needed(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The equations that the outputs depend on, so that no other can stand in the way."""
    wanted, needed = {x for x in jaxpr.outvars if not isinstance(x, Literal)}, []
    for equation in reversed(jaxpr.eqns):
        if wanted.intersection(equation.outvars):
            needed.append(equation)
            wanted.update(x for x in equation.invars if not isinstance(x, Literal))
    return needed[::-1]


def _ports(arrays: Mapping[str, Any]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, element_type(like.dtype), like.shape)
        for name, like in arrays.items()
    ]
