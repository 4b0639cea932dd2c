"""Lower a JAX function to ONNX: the rule for each primitive that can be exported."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import onnx
from jax import lax
from jax.extend.core import JaxprEqn

from covey.deploy.onnx.graph import Graph, Rule, Value, integers, unsupported
from covey.deploy.onnx.rewrites import REWRITES, gathered_places, spread

_ELEMENTWISE = {
    **{name: name.title() for name in ("abs", "add", "max", "min", "mul", "neg", "sign", "sub")},
    **{name: name.title() for name in ("ceil", "erf", "exp", "floor", "log", "pow", "sqrt")},
    **{name: name.title() for name in ("asinh", "atan", "atanh", "cos", "sin", "sinh", "tanh")},
    **{"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"},
    "logistic": "Sigmoid",
}
_REDUCTIONS = {
    **{f"reduce_{name}": f"Reduce{name.title()}" for name in ("max", "min", "prod", "sum")},
    **{"reduce_and": "ReduceMin", "reduce_or": "ReduceMax"},
}
_WIDER = {
    **dict.fromkeys(("bool", "int8", "int16", "uint8", "uint16"), np.int32),
    **{"uint32": np.int64, "float16": np.float32, "bfloat16": np.float32},
}


def _output(equation: JaxprEqn) -> Any:
    return equation.outvars[0].aval


def _wide(graph: Graph, x: Value) -> Value:
    """`x` in a type that runtimes can compute with: they lack most operators for narrow ones."""
    return graph.cast(x, _WIDER.get(x.dtype.name, x.dtype))


def _arithmetic(rule: Rule) -> Rule:
    """`rule` on wide types, with its result cast back."""

    def widened(graph: Graph, equation: JaxprEqn, *inputs: Value) -> Value:
        result = rule(graph, equation, *(_wide(graph, x) for x in inputs))
        dtype = _output(equation).dtype
        return graph.cast(result, dtype) if dtype.name in _WIDER else result

    return widened


def _elementwise(kind: str, graph: Graph, _: JaxprEqn, *inputs: Value) -> Value:
    return graph.node(kind, *inputs)


def _logic(kind: str, graph: Graph, _: JaxprEqn, *inputs: Value) -> Value:
    return graph.node(kind if inputs[0].dtype == bool else f"Bitwise{kind}", *inputs)


def _divide(graph: Graph, equation: JaxprEqn, x: Value, y: Value) -> Value:
    quotient = equation.primitive.name == "div"
    divide = partial(graph.node, "Div") if quotient else partial(graph.node, "Mod", fmod=1)
    if x.dtype.kind == "f":
        return divide(x, y)
    # Dividing an integer by 0 would stop the runtime, where JAX gives -1 and leaves x over.
    by_zero, divisor = graph.trace(lambda y: (y == 0, jnp.where(y == 0, 1, y)), y)
    instead = np.array(-1, x.dtype) if quotient else x
    return graph.node("Where", by_zero, instead, divide(x, divisor))


def _round(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    if equation.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN:
        return graph.node("Round", x)
    return graph.trace(lambda x: jnp.where(abs(x) % 1 == 0.5, x + jnp.sign(x) / 2, x.round()), x)


def _choose(graph: Graph, which: Value, *cases: Value) -> Value:
    chosen = _wide(graph, cases[0])
    for number, case in enumerate(cases[1:], 1):
        here = which if which.dtype == bool else graph.trace(partial(jnp.equal, number), which)[0]
        chosen = graph.node("Where", here, _wide(graph, case), chosen)
    return graph.cast(chosen, cases[0].dtype) if cases[0].dtype.name in _WIDER else chosen


def _reduce(kind: str, graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    if equation.primitive.name in ("reduce_and", "reduce_or") and _output(equation).dtype != bool:
        raise unsupported(f"{equation.primitive.name} on integers")
    axes = integers(equation.params["axes"])
    return graph.node(kind, x, axes, keepdims=0) if len(axes) else x


def _position(kind: str, graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    found = graph.node(kind, _wide(graph, x), axis=equation.params["axes"][0], keepdims=0)
    return graph.cast(found, _output(equation).dtype)


def _cumsum(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    axis, reverse = equation.params["axis"], equation.params["reverse"]
    return graph.node("CumSum", x, np.int64(axis), reverse=int(reverse))


def _reshape(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    if equation.primitive.name == "reshape":
        x = graph.transpose(x, equation.params["dimensions"] or ())
    return graph.reshape(x, _output(equation).shape)


def _broadcast(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    shape = _output(equation).shape
    sizes = dict(zip(equation.params["broadcast_dimensions"], x.shape, strict=True))
    aligned = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    x = graph.reshape(x, aligned)
    return x if aligned == shape else graph.node("Expand", x, integers(shape))


def _concatenate(graph: Graph, equation: JaxprEqn, *parts: Value) -> Value:
    filled = (part for part in parts if 0 not in part.shape)
    return graph.node("Concat", *filled, axis=equation.params["dimension"])


def _slice(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    params, rank = equation.params, len(x.shape)
    ends = params["start_indices"], params["limit_indices"]
    where = map(integers, (*ends, range(rank), params["strides"] or [1] * rank))
    return graph.node("Slice", x, *where) if rank else x


def _reverse(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    for axis in equation.params["dimensions"]:
        x = graph.node("Gather", x, integers(range(_output(equation).shape[axis]))[::-1], axis=axis)
    return x


def _pad(graph: Graph, equation: JaxprEqn, x: Value, filler: Value) -> Value:
    low, high, gaps = zip(*equation.params["padding_config"], strict=True)
    [x] = graph.trace(lambda x, filler: spread(x, gaps, filler), x, filler)
    return graph.node("Pad", x, integers(low + high), filler)


def _gather(graph: Graph, equation: JaxprEqn, x: Value, indices: Value) -> Value:
    params = equation.params
    places, inside = graph.trace(partial(gathered_places, x.shape, **params), indices)
    found = graph.node("Gather", graph.reshape(x, [-1]), places)
    if params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return found
    return graph.node("Where", inside, found, np.array(params["fill_value"], x.dtype))


def _dot(graph: Graph, equation: JaxprEqn, left: Value, right: Value) -> Value:
    summed, batch = equation.params["dimension_numbers"]
    dtype, matrices = _output(equation).dtype, []
    for side, x in enumerate((left, right)):
        free = [axis for axis in range(len(x.shape)) if axis not in (*summed[side], *batch[side])]
        groups = (summed[side], free) if side else (free, summed[side])
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        wide = graph.cast(x, _WIDER.get(dtype.name, dtype))
        ordered = graph.transpose(wide, (*batch[side], *groups[0], *groups[1]))
        matrices.append(graph.reshape(ordered, [*(x.shape[axis] for axis in batch[side]), *sizes]))
    return graph.reshape(graph.node("MatMul", *matrices), _output(equation).shape)


def _convolve(graph: Graph, equation: JaxprEqn, maps: Value, kernel: Value) -> Value:
    params = equation.params
    if params["batch_group_count"] != 1 or maps.dtype.kind != "f":
        raise unsupported("conv_general_dilated on integers or with batch groups")
    of_maps, of_kernel, of_result = params["dimension_numbers"]
    pairs = zip(params["padding"], params["lhs_dilation"], strict=True)
    margins = [(0, 0, 0), (0, 0, 0), *((*ends, step - 1) for ends, step in pairs)]
    result = graph.node(
        "Conv",
        *graph.trace(lambda x: lax.pad(x.transpose(of_maps), 0.0, margins), maps),
        graph.transpose(kernel, of_kernel),
        strides=params["window_strides"],
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return graph.transpose(result, np.argsort(of_result))


def _cond(graph: Graph, equation: JaxprEqn, which: Value, *inputs: Value) -> list[Value]:
    results = (graph.call(branch, inputs) for branch in equation.params["branches"])
    return [_choose(graph, which, *cases) for cases in zip(*results, strict=True)]


def _scan(graph: Graph, equation: JaxprEqn, *inputs: Value) -> list[Value]:
    """Unrolled. What is scanned over, or stacked, has one more axis than in the loop's body."""
    body, order = equation.params["jaxpr"], -1 if equation.params["reverse"] else 1

    def whole(outside: Any, inside: Any) -> int:
        return sum(a.aval.shape == b.aval.shape for a, b in zip(outside, inside, strict=True))

    given, carried = whole(equation.invars, body.invars), whole(equation.outvars, body.outvars)
    fixed, carry = inputs[: given - carried], inputs[given - carried : given]
    sequences, steps = [graph.trace(jnp.unstack, x) for x in inputs[given:]], []
    for step in range(equation.params["length"])[::order]:
        results = graph.call(body, [*fixed, *carry, *(each[step] for each in sequences)])
        carry = tuple(results[:carried])
        steps.append(results[carried:])
    columns = zip(*steps[::order], strict=True)
    return [*carry, *(graph.trace(lambda *rows: jnp.stack(rows), *rows)[0] for rows in columns)]


def _rewritten(rewrite: Callable, graph: Graph, equation: JaxprEqn, *inputs: Value) -> list[Value]:
    return graph.trace(partial(rewrite, **equation.params), *inputs)


_ARITHMETIC: dict[str, Rule] = {
    **{name: partial(_elementwise, kind) for name, kind in _ELEMENTWISE.items()},
    **{name: partial(_reduce, kind) for name, kind in _REDUCTIONS.items()},
    "conv_general_dilated": _convolve,
    "cumsum": _cumsum,
    "div": _divide,
    "dot_general": _dot,
    "gather": _gather,
    "pad": _pad,
    "rem": _divide,
    "round": _round,
}
RULES: dict[str, Rule] = {
    **{name: _arithmetic(rule) for name, rule in _ARITHMETIC.items()},
    **{name: partial(_rewritten, rewrite) for name, rewrite in REWRITES.items()},
    **{name: partial(_logic, name.title()) for name in ("and", "not", "or", "xor")},
    **dict.fromkeys(("copy", "optimization_barrier", "stop_gradient"), lambda _, __, *same: same),
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "cond": _cond,
    "convert_element_type": lambda graph, equation, x: graph.cast(x, _output(equation).dtype),
    "reshape": _reshape,
    "rev": _reverse,
    "scan": _scan,
    "select_n": lambda graph, _, *inputs: _choose(graph, *inputs),
    "slice": _slice,
    "squeeze": _reshape,
    "tile": lambda graph, equation, x: graph.node("Tile", x, integers(equation.params["reps"])),
    "transpose": lambda graph, equation, x: graph.transpose(x, equation.params["permutation"]),
}


def to_onnx(function: Callable[[dict], Mapping], inputs: Mapping[str, Any]) -> onnx.ModelProto:
    """A model of `function`, from a dict of arrays shaped like `inputs` to a dict of outputs."""
    return Graph(RULES).model(function, inputs)
