"""Check a compiled environment by tracing it, and make its arrays plain ones."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.encoding import action_shape
from covey.core.errors import TaskError, unknown
from covey.core.spec import TeamSpec
from covey.core.trajectories import Array, Observation, Outcome
from covey.envs.base import Env

_KINDS: dict[str, Any] = {"booleans": jnp.bool_, "floats": jnp.floating}


def blank_actions(spec: TeamSpec) -> jax.ShapeDtypeStruct:
    dtype = jnp.float32 if spec.action_kind == "box" else jnp.int32
    return jax.ShapeDtypeStruct(action_shape(spec), dtype)


def _trace(env: Env) -> tuple[Any, Any, Outcome, Observation]:
    """The shapes of the first two states, of an outcome and of an observation."""
    spec = getattr(env, "spec", None)
    if not isinstance(spec, TeamSpec):
        raise TaskError("its `spec` must be a TeamSpec")
    key = jax.eval_shape(jax.random.key, 0)
    first = jax.eval_shape(lambda key: env.reset(key), key)
    result = jax.eval_shape(lambda *inputs: env.step(*inputs), first, blank_actions(spec), key)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Outcome)):
        raise TaskError("step must return (state, Outcome)")
    observation = jax.eval_shape(lambda state: env.observe(state), first)
    if not isinstance(observation, Observation):
        raise TaskError("observe must return an Observation")
    first_states = first, result[0]
    structures: list[Any] = [jax.tree.structure(state) for state in first_states]
    if structures[0] != structures[1]:
        raise TaskError(
            "reset and step must return states of one structure, but they are "
            f"{structures[0]} and {structures[1]}"
        )
    return *first_states, result[1], observation


def _is_key(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))


class _Unchanged(Env):
    """A new identity for an environment. Compiled code is found again by identity, and the user's
    own object may have been changed since it was last compiled, or may not be hashable.
    """

    def __init__(self, env: Env) -> None:
        self.original, self.spec = env, env.spec
        for name in ("render", "reset_batch", "step_batch", "observe_batch"):
            setattr(self, name, getattr(env, name))

    def reset(self, key: Array) -> Any:
        return self.original.reset(key)

    def step(self, state: Any, actions: Array, key: Array) -> tuple[Any, Outcome]:
        return self.original.step(state, actions, key)

    def observe(self, state: Any) -> Observation:
        return self.original.observe(state)


@dataclass(frozen=True, eq=False)
class _PlainArrays(Env):
    """An environment with its typed keys, Python numbers and lists turned into plain arrays."""

    env: Env
    spec: TeamSpec
    types: Any
    """The state's tree, with the type of each leaf as the environment knows it."""

    def _packed(self, state: Any) -> Any:
        def pack(leaf: Any, dtype: Any) -> Any:
            leaf = jnp.asarray(leaf)
            if _is_key(leaf):
                return jax.random.key_data(leaf)
            return leaf.astype(dtype) if leaf.weak_type else leaf

        return jax.tree.map(pack, state, self.types)

    def _unpacked(self, state: Any) -> Any:
        def unpack(leaf: Any, dtype: Any) -> Any:
            is_key = jnp.issubdtype(dtype, jax.dtypes.prng_key)
            return jax.random.wrap_key_data(leaf, dtype=dtype) if is_key else leaf

        return jax.tree.map(unpack, state, self.types)

    def reset(self, key: Array) -> Any:
        return self._packed(self.env.reset(key))

    def step(self, state: Any, actions: Array, key: Array) -> tuple[Any, Outcome]:
        state, (rewards, *flags, info) = self.env.step(self._unpacked(state), actions, key)
        terminated, truncated = (jnp.asarray(flag, bool) for flag in flags)
        outcome = Outcome(jnp.asarray(rewards, jnp.float32), terminated, truncated, info)
        return self._packed(state), outcome

    def observe(self, state: Any) -> Observation:
        def plain(part: Any) -> Any:
            return None if part is None else jnp.asarray(part, jnp.asarray(part).dtype)

        return Observation(*map(plain, self.env.observe(self._unpacked(state))))

    def render(self, state: Any) -> np.ndarray:
        return self.env.render(self._unpacked(state))


def with_plain_arrays(env: Env) -> Env:
    """`env` as a new object, without what training could not carry through a loop or save."""
    first, second, outcome, observation = _trace(env)

    def settled(before: Any, after: Any) -> Any:
        # A Python 0 in reset takes the type that step gives it, but an array keeps its own.
        return jnp.result_type(before, after) if before.weak_type else before.dtype

    def is_plain(value: Any) -> bool:
        return hasattr(value, "dtype") and not value.weak_type and not _is_key(value)

    given = [part for part in (*outcome[:3], *observation) if part is not None]
    if all(map(is_plain, (*given, *jax.tree.leaves(first)))):
        return _Unchanged(env)
    types = jax.tree.map(settled, first, second)
    # Casting must not turn a step's fraction into a whole number.
    _check_same_state(
        first, second, lambda before, after: before.weak_type or before.dtype == after.dtype
    )
    return _PlainArrays(env, env.spec, types)


def check_compiled(env: Env, log_info: Iterable[str]) -> None:
    first, second, outcome, observation = _trace(env)
    spec = env.spec
    _check_same_state(first, second, lambda before, after: before.dtype == after.dtype)
    _check_observation(spec, observation)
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


def _check_same_state(first: Any, second: Any, agree: Callable[[Any, Any], bool]) -> None:
    pairs = zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True)
    for (path, before), after in pairs:
        if before.shape != after.shape or not agree(before, after):
            raise TaskError(
                f"state{jax.tree_util.keystr(path)} is {before.dtype}{list(before.shape)} after "
                f"reset, but {after.dtype}{list(after.shape)} after step"
            )


def _check_observation(spec: TeamSpec, observation: Observation) -> None:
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
