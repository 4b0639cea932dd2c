"""One agent's step as an ONNX model, converted from the code that `Agent` runs."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.encoding import decode_action, encode_mask
from covey.formats import FORMAT_VERSION
from covey.observations import encode_observation
from covey.policies import single
from covey.policies.agent import Agent
from covey.spaces import ActionSpace, Box, Composite, Discrete, Space, choices, leaves, one_hot_size
from covey.types import Array, TeamSpec

OPSET = 21
Port = dict[str, Any]


def _port(role: str, shape: tuple[int, ...], dtype: object, **more: Any) -> Port:
    return {"role": role, "shape": list(shape), "dtype": str(dtype), **more}


def _observation_ports(space: Space) -> dict[str, Port]:
    ports = {}
    for number, (path, leaf) in enumerate(leaves(space)):
        dtype = "int32"
        if isinstance(leaf, Box):
            dtype = "uint8" if leaf.image_shape and leaf.dtype == "uint8" else "float32"
        shape = () if isinstance(leaf, Discrete) else leaf.shape
        name = f"observation_{number}" if path else "observation"
        ports[name] = _port("observation", shape, dtype, path=list(path))
    return ports


def _input_ports(agent: Agent) -> dict[str, Port]:
    design, space = agent.design, agent.action_space
    agents, bits = design.spec.n_agents, design.message_bits
    ports = _observation_ports(design.spec.agents[agent.index].observation_space)
    if design.masks and not isinstance(space, Box):
        ports["action_mask"] = _port("mask", (one_hot_size(space),), "bool")

    def remember(name: str, first: np.ndarray) -> None:
        about = {"initial": first.flat[0].item(), "next": f"next_{name}"}
        ports[name] = _port("memory", first.shape, first.dtype, **about)

    if design.architecture.memory_size:
        remember("memory", np.zeros(design.architecture.memory_size, np.float32))
    if design.last_action:
        remember("last_action", design.no_actions())
    if design.remembers_messages:
        remember("last_messages", np.zeros(agents * bits, np.int32))
    if design.signal_size:
        ports["signal"] = _port("signal", (), "int32")
    if bits:
        ports["messages"] = _port("messages", (agents, bits), "int32")
    if bits and not agent.greedy:
        ports["message_noise"] = _port("noise", (bits,), "float32", distribution="uniform")
    if not agent.greedy:
        kind = "normal" if design.continuous else "uniform"
        ports["noise"] = _port("noise", design.action_shape, "float32", distribution=kind)
    return ports


def _assemble(space: Space, values: Any) -> Any:
    """An observation in `space`, from an iterator over its plain parts."""
    if isinstance(space, Composite):
        return {key: _assemble(part, values) for key, part in space.items()}
    return next(values)


def _in_32_bits(spec: TeamSpec, index: int) -> TeamSpec:
    agents, space = list(spec.agents), spec.agents[index].action_space
    if isinstance(space, Box):
        space = replace(space, dtype="float32" if "float" in space.dtype else "int32")
        agents[index] = replace(agents[index], action_space=space)
    return replace(spec, agents=tuple(agents))


def _step(agent: Agent, given: Mapping[str, Array]) -> dict[str, Array]:
    design, index, space = agent.design, agent.index, agent.action_space
    spec, policy = _in_32_bits(design.spec, index), agent.policy
    parts = (value for name, value in given.items() if name.startswith("observation"))
    observation = _assemble(spec.agents[index].observation_space, parts)
    situation = single.Situation(
        *encode_observation(spec, index, observation, jnp),
        encode_mask(spec, index, given["action_mask"], jnp) if "action_mask" in given else None,
        given.get("memory", np.zeros(0, np.float32)),
        *map(given.get, ("last_action", "last_messages", "signal")),
    )
    messages = given.get("messages")
    decision = single.act(policy, agent.greedy, situation, messages, given.get("noise"))
    outputs = {"action": decode_action(spec, index, decision.environment_action, jnp)}
    if not isinstance(space, Box):
        rows = decision.parameters.reshape(-1, decision.parameters.shape[-1])
        real = [rows[at, : part.n] for at, part in enumerate(choices(space))]
        outputs["probabilities"] = jnp.concatenate(real)
    carried = {"memory": decision.memory, "last_action": decision.action}
    if messages is not None:
        spoken = single.send(policy, agent.greedy, situation, given.get("message_noise"))
        outputs["message"], outputs["message_probabilities"] = spoken
        carried["last_messages"] = messages.reshape(-1)
    return outputs | {f"next_{name}": value for name, value in carried.items() if name in given}


def _describe_actions(space: ActionSpace) -> dict[str, Any]:
    if isinstance(space, Box):
        # JSON has no infinity.
        low, high = ([x if np.isfinite(x) else None for x in s.tolist()] for s in space.bounds())
        return {"kind": "box", "dtype": space.dtype, "low": low, "high": high}
    sizes, starts = zip(*((part.n, part.start) for part in choices(space)), strict=True)
    return {"kind": space.kind, "sizes": list(sizes), "starts": list(starts)}


def convert(agent: Agent) -> tuple[bytes, dict[str, Any]]:
    """The model, and a description of its inputs, outputs and actions."""
    import jax2onnx
    import onnx

    inputs = _input_ports(agent)
    shapes = [jax.ShapeDtypeStruct(port["shape"], port["dtype"]) for port in inputs.values()]

    def step(*values: Array) -> dict[str, Array]:
        return _step(agent, dict(zip(inputs, values, strict=True)))

    outputs = jax.eval_shape(step, *shapes)
    model: Any = jax2onnx.to_onnx(
        lambda *values: tuple(map(step(*values).get, outputs)),
        shapes,
        model_name="covey_agent",
        opset=OPSET,
        input_names=list(inputs),
        output_names=list(outputs),
    )
    for node in model.graph.node:
        # An agent that sees only images has an empty vector, and ONNX reads a 0 as "unchanged".
        if node.op_type == "Reshape" and not node.attribute:
            node.attribute.append(onnx.helper.make_attribute("allowzero", 1))
    description = {
        "inputs": inputs,
        "outputs": {
            name: {"shape": list(x.shape), "dtype": str(x.dtype)} for name, x in outputs.items()
        },
        "action_space": _describe_actions(agent.action_space),
    }
    about = {"format_version": str(FORMAT_VERSION), "description": json.dumps(description)}
    onnx.helper.set_model_props(model, about)
    return model.SerializeToString(), description
