"""One agent's step as an ONNX model, converted from the code that `Agent` runs."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx

from covey.core.encoding import decode_part, encode_mask
from covey.core.observations import encode_observation
from covey.core.spaces import (
    Box,
    Composite,
    Discrete,
    PlainSpace,
    Space,
    assemble,
    choices,
    leaves,
    map_boxes,
    one_hot_size,
)
from covey.core.trajectories import Array
from covey.deploy.onnx.lowering import to_onnx
from covey.policies import single
from covey.policies.agent import Agent

EXPORT_FORMAT = 1  # deployed scripts check it, so it does not follow the version of stored runs
Port = dict[str, Any]


def _port(role: str, shape: tuple[int, ...], dtype: object, **more: Any) -> Port:
    return {"role": role, "shape": list(shape), "dtype": str(dtype), **more}


def _observation_ports(space: Space) -> dict[str, Port]:
    ports = {}
    for number, (path, leaf) in enumerate(leaves(space)):
        dtype = "int32"
        if isinstance(leaf, Box):
            dtype = "uint8" if leaf.image_shape and leaf.dtype == "uint8" else "float32"
            dtype = "float64" if leaf.origin else dtype
        shape = () if isinstance(leaf, Discrete) else leaf.shape
        name = f"observation_{number}" if path else "observation"
        ports[name] = _port("observation", shape, dtype, path=list(path))
    return ports


def _input_ports(agent: Agent) -> dict[str, Port]:
    policy_spec, space = agent.policy_spec, agent.action_space
    agents, bits = policy_spec.team.n_agents, policy_spec.message_bits
    ports = _observation_ports(policy_spec.team.agents[agent.index].observation_space)
    if policy_spec.masks and choices(space):
        ports["action_mask"] = _port("mask", (one_hot_size(space),), "bool")

    def remember(name: str, first: np.ndarray) -> None:
        initial = first.flat[0].item() if first.min() == first.max() else first.tolist()
        about = {"initial": initial, "next": f"next_{name}"}
        ports[name] = _port("memory", first.shape, first.dtype, **about)

    if policy_spec.architecture.memory_size:
        remember("memory", np.zeros(policy_spec.architecture.memory_size, np.float32))
    if policy_spec.last_action:
        remember("last_action", policy_spec.no_actions())
    if policy_spec.remembers_messages:
        remember("last_messages", np.zeros(agents * bits, np.int32))
    if policy_spec.signal_size:
        ports["signal"] = _port("signal", (), "int32")
    if bits:
        ports["messages"] = _port("messages", (agents, bits), "int32")
    if bits and not agent.greedy:
        ports["message_noise"] = _port("noise", (bits,), "float32", distribution="uniform")
    if not agent.greedy:
        kind = "normal" if policy_spec.team.has_boxes else "uniform"
        ports["noise"] = _port("noise", policy_spec.action_shape, "float32", distribution=kind)
    return ports


def _observed(given: Mapping[str, Array]) -> Iterator[Array]:
    return (value for name, value in given.items() if name.startswith("observation"))


def _bounds_in_32_bits(space: Box) -> tuple[np.ndarray, np.ndarray]:
    """The outermost float32 numbers within the bounds, and within the range of the output."""
    whole = np.iinfo(np.int32)
    limits = (-np.inf, np.inf) if "float" in space.dtype else (whole.min, whole.max)
    low, high = np.clip(np.array(space.bounds(), float), *limits)
    with np.errstate(over="ignore"):
        bottom, top = low.astype(np.float32), high.astype(np.float32)
    return (
        np.where(bottom < low, np.nextafter(bottom, np.inf), bottom),
        np.where(top > high, np.nextafter(top, -np.inf), top),
    )


def _action_names(space: Space) -> Iterator[str]:
    return (f"action_{at}" if path else "action" for at, (path, _) in enumerate(leaves(space)))


def _action_part(space: PlainSpace, numbers: Array) -> Array:
    """For the environment, as int32 or float32."""
    if isinstance(space, Box):
        numbers = jnp.clip(numbers, *_bounds_in_32_bits(space))
    dtype = "float32" if "float" in space.dtype else "int32"
    return decode_part(replace(space, dtype=dtype), numbers, jnp)


def _valid(
    agent: Agent, given: Mapping[str, Array], mask: Array | None, decision: single.Decision
) -> Array:
    """False for the inputs that `Agent` refuses, and where a huge reading has overflowed."""

    def within(values: Array, start: Any, count: Any) -> Array:
        return ((values >= start) & (values < start + count)).all()

    numbers = (*given.values(), decision.parameters, decision.action, decision.memory)
    checks = [jnp.isfinite(each).all() for each in numbers if each.dtype == np.float32]
    parts = leaves(agent.policy_spec.team.agents[agent.index].observation_space)
    for (_, leaf), seen in zip(parts, _observed(given), strict=True):
        if not isinstance(leaf, Box):
            ranges = np.array([(part.start, part.n) for part in choices(leaf)])
            checks.append(within(seen.reshape(-1), *ranges.T))
    for name, count in (("signal", agent.policy_spec.signal_size), ("messages", 2)):
        if name in given:
            checks.append(within(given[name], 0, count))
    if mask is not None:
        checks.append(mask.any(-1).all())
    return jnp.stack(checks).all()


def _step(agent: Agent, given: Mapping[str, Array]) -> dict[str, Array]:
    policy_spec, index, space = agent.policy_spec, agent.index, agent.action_space
    spec, policy = policy_spec.team, agent.policy
    own = spec.agents[index]
    # `_take_off_origins` has seen to those.
    seen = map_boxes(lambda box: replace(box, origin=0.0), own.observation_space)
    agents = (replace(own, observation_space=seen) if a is own else a for a in spec.agents)
    spec, observation = replace(spec, agents=tuple(agents)), assemble(seen, _observed(given))
    situation = single.Situation(
        *encode_observation(spec, index, observation, jnp),
        encode_mask(spec, index, given["action_mask"], jnp) if "action_mask" in given else None,
        given.get("memory", np.zeros(0, np.float32)),
        *map(given.get, ("last_action", "last_messages", "signal")),
    )
    messages = given.get("messages")
    decision = single.act(policy, agent.greedy, situation, messages, given.get("noise"))
    row = decision.environment_action.reshape(-1)
    parts = (_action_part(leaf, row[place]) for leaf, place in spec.action_parts[index])
    outputs = dict(zip(_action_names(space), parts, strict=True))
    if choices(space):
        rows = decision.parameters.reshape(-1, decision.parameters.shape[-1])
        real = [rows[at, : part.n] for at, part in enumerate(choices(space))]
        outputs["probabilities"] = jnp.concatenate(real)
    carried = {"memory": decision.memory, "last_action": decision.action}
    if messages is not None:
        spoken = single.send(policy, agent.greedy, situation, given.get("message_noise"))
        outputs["message"], outputs["message_probabilities"] = spoken
        carried["last_messages"] = messages.reshape(-1)
    outputs |= {f"next_{name}": value for name, value in carried.items() if name in given}
    outputs["valid"] = _valid(agent, given, situation.action_mask, decision)
    return dict(sorted(outputs.items()))


def _take_off_origins(model: onnx.ModelProto, space: Space) -> None:
    """Make those inputs float64, which the traced step, in 32 bits, cannot be."""
    graph, ports = model.graph, {port.name: port for port in model.graph.input}
    for name, (_, leaf) in zip(_observation_ports(space), leaves(space), strict=True):
        if isinstance(leaf, Box) and leaf.origin:
            ports[name].type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
            origin, moved, rounded = (f"{name}.{part}" for part in ("origin", "moved", "rounded"))
            for node in graph.node:
                node.input[:] = [rounded if each == name else each for each in node.input]
            values = np.broadcast_to(leaf.origin, leaf.size).reshape(leaf.shape)
            graph.initializer.append(onnx.numpy_helper.from_array(values, origin))
            cast = onnx.helper.make_node("Cast", [moved], [rounded], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)
            graph.node.insert(0, onnx.helper.make_node("Sub", [name, origin], [moved]))


def _describe_output(port: onnx.ValueInfoProto) -> Port:
    tensor = port.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return {"shape": [axis.dim_value for axis in tensor.shape.dim], "dtype": str(dtype)}


def _describe_actions(space: Space, names: Iterator[str]) -> dict[str, Any]:
    if isinstance(space, Composite):
        parts = [_describe_actions(part, names) for part in space.parts]
        return {"kind": space.kind, "keys": space.keys, "parts": parts}
    output = {} if (name := next(names)) == "action" else {"output": name}
    if isinstance(space, Box):
        # JSON has no infinity.
        low, high = ([x if np.isfinite(x) else None for x in s.tolist()] for s in space.bounds())
        return {"kind": "box", "dtype": space.dtype, "low": low, "high": high} | output
    sizes, starts = zip(*((part.n, part.start) for part in choices(space)), strict=True)
    return {"kind": space.kind, "dtype": space.dtype, "sizes": sizes, "starts": starts} | output


def convert(agent: Agent) -> tuple[bytes, dict[str, Any]]:
    """The model, and a description of its inputs, outputs and actions."""
    inputs = _input_ports(agent)
    shapes = {
        name: jax.ShapeDtypeStruct(port["shape"], port["dtype"].replace("float64", "float32"))
        for name, port in inputs.items()
    }
    model = to_onnx(partial(_step, agent), shapes)
    _take_off_origins(model, agent.policy_spec.team.agents[agent.index].observation_space)
    description = {
        "inputs": inputs,
        "outputs": {port.name: _describe_output(port) for port in model.graph.output},
        "action_space": _describe_actions(agent.action_space, _action_names(agent.action_space)),
    }
    about = {"format_version": str(EXPORT_FORMAT), "description": json.dumps(description)}
    onnx.helper.set_model_props(model, about)
    return model.SerializeToString(), description
