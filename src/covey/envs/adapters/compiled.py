"""Check a compiled environment's shapes by tracing it, without running it."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp

from covey.encoding import action_shape
from covey.envs.base import Env
from covey.errors import TaskError, unknown
from covey.types import Observation, Outcome, TeamSpec

_KINDS = {"booleans": jnp.bool_, "floats": jnp.floating}


def blank_actions(spec: TeamSpec) -> jax.ShapeDtypeStruct:
    dtype = jnp.float32 if spec.action_kind == "box" else jnp.int32
    return jax.ShapeDtypeStruct(action_shape(spec), dtype)


def check_compiled(env: Env, log_info: Iterable[str]) -> None:
    spec = getattr(env, "spec", None)
    if not isinstance(spec, TeamSpec):
        raise TaskError("its `spec` must be a TeamSpec")
    key = jax.eval_shape(jax.random.key, 0)
    first = jax.eval_shape(lambda key: env.reset(key), key)
    result = jax.eval_shape(lambda *inputs: env.step(*inputs), first, blank_actions(spec), key)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Outcome)):
        raise TaskError("step must return (state, Outcome)")
    second, outcome = result
    _check_same_state(first, second)
    _check_observation(spec, jax.eval_shape(lambda state: env.observe(state), first))
    _expect("Outcome.rewards", outcome.rewards, (spec.n_agents,), "floats")
    _expect("Outcome.terminated", outcome.terminated, (), "booleans")
    _expect("Outcome.truncated", outcome.truncated, (), "booleans")
    if not isinstance(outcome.info, dict):
        raise TaskError("Outcome.info must be a dict, which may be empty")
    for name, value in outcome.info.items():
        _expect(f"Outcome.info[{name!r}]", value, ())
    for name in log_info:
        if name not in outcome.info:
            raise unknown("log_info key", name, outcome.info)


def _check_same_state(first: Any, second: Any) -> None:
    structures: list[Any] = [jax.tree.structure(state) for state in (first, second)]
    if structures[0] != structures[1]:
        raise TaskError(
            "reset and step must return states of one structure, but they are "
            f"{structures[0]} and {structures[1]}"
        )
    pairs = zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True)
    for (path, before), after in pairs:
        if (before.shape, before.dtype) != (after.shape, after.dtype):
            raise TaskError(
                f"state{jax.tree_util.keystr(path)} is {before.dtype}{list(before.shape)} after "
                f"reset, but {after.dtype}{list(after.shape)} after step"
            )


def _check_observation(spec: TeamSpec, observation: Any) -> None:
    if not isinstance(observation, Observation):
        raise TaskError("observe must return an Observation")
    agents = spec.n_agents
    _expect("Observation.vector", observation.vector, (agents, spec.vector_size))
    if observation.action_mask is not None:
        shape = spec.action_slots.shape
        _expect("Observation.action_mask", observation.action_mask, shape, "booleans")
    if observation.alive is not None:
        _expect("Observation.alive", observation.alive, (agents,), "booleans")
    if spec.state_size or observation.state is not None:
        _expect("Observation.state", observation.state, (spec.state_size,))
    if spec.image_shape:
        _expect("Observation.image", observation.image, (agents, *spec.image_shape))
    elif observation.image is not None:
        raise TaskError("Observation.image is set, but no observation space holds an image")


def _expect(what: str, value: Any, shape: tuple[int, ...], kind: str | None = None) -> None:
    if getattr(value, "shape", None) != shape:
        found = f"has shape {value.shape}" if hasattr(value, "shape") else f"is {value!r:.60}"
        raise TaskError(f"{what} {found}, but the spec needs an array of shape {shape}")
    if kind and not jnp.issubdtype(value.dtype, _KINDS[kind]):
        raise TaskError(f"{what} must hold {kind}, not {value.dtype}")
