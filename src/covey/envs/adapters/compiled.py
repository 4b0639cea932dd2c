"""Check a compiled environment by tracing it, and make its arrays plain ones."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.encoding import action_shape
from covey.core.errors import TaskError, unknown
from covey.core.spec import TeamSpec
from covey.core.trajectories import Array, Observation, Outcome
from covey.envs.base import Env
from covey.envs.wrapper import Wrapper

_KINDS: dict[str, Any] = {"booleans": jnp.bool_, "floats": jnp.floating}


def blank_actions(spec: TeamSpec) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(action_shape(spec), spec.action_dtype)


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


def _is_key(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jax.dtypes.prng_key))


class _PlainResults(Wrapper):
    """Lists and Python numbers in observations and outcomes become arrays."""

    def observation(self, observation: Observation, state: Any) -> Observation:
        def plain(part: Any) -> Any:
            return None if part is None else jnp.asarray(part, jnp.asarray(part).dtype)

        return Observation(*map(plain, observation))

    def outcome(self, outcome: Outcome, state: Any, actions: Array, next_state: Any) -> Outcome:
        rewards, terminated, truncated, info = outcome
        flags = jnp.asarray(terminated, bool), jnp.asarray(truncated, bool)
        return Outcome(jnp.asarray(rewards, jnp.float32), *flags, info)


class PlainArrays(Wrapper):
    """`env` without what training could not carry through a loop or save, such as typed keys.

    It is also a new identity. Compiled code is found again by identity, and the user's own object
    may have been changed since it was last compiled, or may not be hashable.
    """

    def __init__(self, env: Env) -> None:
        first, second, _, _ = _trace(env)
        # Casting must not turn a step's fraction into a whole number.
        _check_same_state(first, second, lambda old, new: old.weak_type or old.dtype == new.dtype)
        super().__init__(env)
        self._inner = _PlainResults(env)
        # A Python 0 in reset takes the type that step gives it, but an array keeps its own.
        self._types = jax.tree.map(
            lambda old, new: jnp.result_type(old, new) if old.weak_type else old.dtype,
            first,
            second,
        )

    def _packed(self, state: Any) -> Any:
        def pack(leaf: Any, dtype: Any) -> Any:
            return jax.random.key_data(leaf) if _is_key(dtype) else jnp.asarray(leaf, dtype)

        return jax.tree.map(pack, state, self._types)

    def _unpacked(self, state: Any) -> Any:
        def unpack(leaf: Any, dtype: Any) -> Any:
            return jax.random.wrap_key_data(leaf, dtype=dtype) if _is_key(dtype) else leaf

        return jax.tree.map(unpack, state, self._types)

    def reset(self, key: Array) -> Any:
        return self._packed(self._inner.reset(key))

    def reset_batch(self, keys: Array) -> Any:
        return self._packed(self._inner.reset_batch(keys))

    def step(self, state: Any, actions: Array, key: Array) -> tuple[Any, Outcome]:
        state, outcome = self._inner.step(self._unpacked(state), actions, key)
        return self._packed(state), outcome

    def step_batch(self, states: Any, actions: Array, keys: Array) -> tuple[Any, Outcome]:
        states, outcome = self._inner.step_batch(self._unpacked(states), actions, keys)
        return self._packed(states), outcome

    def observe(self, state: Any) -> Observation:
        return self._inner.observe(self._unpacked(state))

    def observe_batch(self, states: Any) -> Observation:
        return self._inner.observe_batch(self._unpacked(states))

    def render(self, state: Any) -> np.ndarray:
        return self.env.render(self._unpacked(state))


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
