"""A JaxMARL environment as a compiled Covey one."""

import contextlib
import copy
import io
import math
import sys
from collections.abc import Mapping
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.encoding import decode_action, encode_mask, storable_key
from covey.core.errors import SettingsError, TaskError, unknown
from covey.core.observations import encode_observation
from covey.core.spaces import Box, Composite, Discrete, MultiDiscrete, Space, compact_bound
from covey.core.spec import AgentSpec, TeamSpec
from covey.core.trajectories import Array, Observation, Outcome
from covey.envs.adapters.base import MAX_STATE_SIZE, descends_from
from covey.envs.adapters.compiled import blank_actions
from covey.envs.adapters.factory import EnvFactory, import_module, like_defaults, option_names
from covey.envs.base import Env

_MABRAX = "ant_4x2", "halfcheetah_6x1", "hopper_3x1", "humanoid_9|8", "walker2d_2x3"
_STEP_COUNTERS = ("step", "time", "t", "steps", "step_count", "timestep")


class State(NamedTuple):
    inner: Any
    observation: Observation
    """Kept, since not every JaxMARL environment can compute it again from its state."""
    steps: Array


def registered_factory(env_id: str, options: dict[str, Any]) -> EnvFactory:
    from unittest import mock

    # Its import prints, and sets sys.stdout and sys.stderr to the interpreter's original streams.
    sink = io.StringIO()
    with mock.patch.multiple(sys, stdout=sink, __stdout__=sink, stderr=sys.stderr):
        jaxmarl = import_module("jaxmarl")
    if env_id not in jaxmarl.registered_envs:
        raise unknown("JaxMARL id", env_id, jaxmarl.registered_envs)
    known: tuple[str, ...] = ()
    if env_id == "LearnedPolicyEnemySMAX" and not options.keys() >= {"policy", "params"}:
        raise SettingsError(
            f"{env_id} needs the enemy's network: from Python, pass `policy` and `params` in "
            "env_args, or use HeuristicEnemySMAX"
        )
    if "SMAX" in env_id:
        smax = import_module("jaxmarl.environments.smax.smax_env")
        known, options = (*option_names(smax.SMAX), "map_name"), like_defaults(options, smax.SMAX)
        if (map_name := options.pop("map_name", None)) is not None:
            if map_name not in smax.MAP_NAME_TO_SCENARIO:
                raise unknown("SMAX map", map_name, smax.MAP_NAME_TO_SCENARIO)
            if clash := options.keys() & {"scenario", "num_allies", "num_enemies"}:
                raise SettingsError(f"map_name cannot be combined with {min(clash)}")
            options["scenario"] = smax.map_name_to_scenario(map_name)
    if env_id in _MABRAX:  # or an episode's last observation would be the next one's first
        options = {"auto_reset": False} | options
    if env_id == "overcooked" and isinstance(layout := options.get("layout"), str):
        layouts = import_module("jaxmarl.environments.overcooked").overcooked_layouts
        if layout not in layouts:
            raise unknown("Overcooked layout", layout, layouts)
        options["layout"] = layouts[layout]
    return EnvFactory(partial(jaxmarl.make, env_id), options, known)


def check_options(env: Any, env_args: Mapping[str, Any]) -> None:
    """Refuse unknown options, which JaxMARL's constructors swallow in **kwargs."""
    classes = [*type(env).__mro__, *type(getattr(env, "_env", None)).__mro__]
    constructors = [vars(cls).get("__init__") for cls in classes]
    known = {*option_names(*constructors), *["map_name"] * hasattr(env, "num_allies")} - {"self"}
    looked_up = [getattr(getattr(c, "__code__", None), "co_consts", ()) for c in constructors]
    for key in env_args:
        if key not in known and not any(key in constants for constants in looked_up):
            raise unknown("task option", key, known)


def _convert(space: Any) -> Space:
    match type(space).__name__:
        case "Box":
            shape = tuple(map(int, np.atleast_1d(space.shape)))
            low, high = (compact_bound(np.broadcast_to(b, shape)) for b in (space.low, space.high))
            return Box(shape, low, high, str(np.dtype(space.dtype)))
        case "Discrete":
            return Discrete(int(space.n))
        case "MultiDiscrete":
            sizes = space.num_categories.tolist()
            return MultiDiscrete(tuple(map(Discrete, sizes)), (len(sizes),))
        case "Dict":
            return Composite(tuple(map(_convert, space.spaces.values())), tuple(space.spaces))
        case "Tuple":
            return Composite(tuple(map(_convert, space.spaces)))
    raise TaskError(f"the space {space!r} is not supported")


def _observation_space(declared: Any, sample: Any) -> Space:
    """Several JaxMARL tasks declare shapes that they do not return, so the sample decides."""
    if isinstance(sample, dict):
        parts = declared if isinstance(declared, dict) else getattr(declared, "spaces", {})
        spaces = [_observation_space(parts.get(key), part) for key, part in sample.items()]
        return Composite(tuple(spaces), tuple(sample))
    space = None if isinstance(declared, dict | None) else _convert(declared)
    if isinstance(sample, tuple | list) and space:
        return space
    if isinstance(space, Box) and space.dtype == "uint8" != sample.dtype:
        return Box(sample.shape)
    if isinstance(space, Box | MultiDiscrete) and space.shape == sample.shape:
        return space
    return space if isinstance(space, Discrete) and sample.size == 1 else Box(sample.shape)


class JaxMarlEnv(Env):
    def __init__(self, env: Any, log_info: tuple[str, ...] = ()) -> None:
        self.env, self.log_info = env, log_info
        self.is_smax = descends_from(env, "SMAX") or descends_from(env, "EnemySMAX")
        self.is_mpe = descends_from(env, "SimpleMPE")
        self.time_limit = getattr(env, "max_steps", None)
        if self.time_limit is None and hasattr(env, "num_outer_steps"):  # STORM and the coin game
            self.time_limit = env.num_inner_steps * env.num_outer_steps
        key = jax.eval_shape(jax.random.key, 0)
        sample, inner = jax.eval_shape(env.reset, key)
        self.takes_dicts = self._is_by_agent(sample)
        sample = jax.eval_shape(self._by_agent, sample)
        agents = []
        for agent in env.agents:
            actions = _convert(env.action_space(agent))
            observed = _observation_space(env.observation_space(agent), sample[agent])
            agents.append(AgentSpec(str(agent), observed, actions, key=storable_key(agent)))
        state_size = 0
        # The method is optional, and some tasks inherit one that fails on their own state.
        with contextlib.suppress(Exception):
            size = math.prod(jax.eval_shape(self._world_state, sample, inner).shape)
            state_size = size if "world_state" in sample or size <= MAX_STATE_SIZE else 0
        self.spec = TeamSpec(
            tuple(agents),
            state_size=state_size,
            # These two test their limit before they count the step.
            max_steps=int(env.max_steps) + 1 if self.is_smax or self.is_mpe else None,
        )
        self.find_masks = self._mask_method(inner)
        # A few tasks offer only `step`, which has already reset when it reports an end.
        self.resets_itself = getattr(env.step_env, "__qualname__", "") == "MultiAgentEnv.step_env"
        # Their reset often leaves Python numbers where their step puts arrays of another type.
        self.inner_types = jax.eval_shape(self._step, inner, blank_actions(self.spec), key)[1]

    def _is_by_agent(self, values: Any) -> bool:
        return isinstance(values, Mapping) and self.env.agents[0] in values

    def _by_agent(self, values: Any) -> Any:
        """STORM gives a tuple, or arrays with an agent axis, where other tasks give a dict."""
        if self._is_by_agent(values):
            return values
        if isinstance(values, tuple | list):
            return dict(zip(self.env.agents, values, strict=True))
        agents = enumerate(self.env.agents)
        return {agent: jax.tree.map(itemgetter(index), values) for index, agent in agents}

    def _world_state(self, observations: Any, inner: Any) -> Array:
        given = "world_state" in observations
        state = observations["world_state"] if given else self.env.get_world_state(inner)
        return jnp.concatenate(
            [jnp.ravel(part) for part in jax.tree.leaves(state)], dtype="float32"
        )

    def _mask_method(self, inner: Any) -> Any:
        for name in ("get_legal_moves", "get_avail_actions"):
            if self.spec.action_kind != "box" and hasattr(self.env, name):
                try:
                    jax.eval_shape(getattr(self.env, name), inner)
                except NotImplementedError:
                    continue
                return getattr(self.env, name)
        return None

    def _step(self, inner: Any, actions: Array, key: Array) -> Any:
        by_agent = {
            agent: decode_action(self.spec, index, actions[index], jnp)
            for index, agent in enumerate(self.env.agents)
        }
        step = self.env.step if self.resets_itself else self.env.step_env
        given = by_agent if self.takes_dicts else jnp.stack(list(by_agent.values()))
        observations, inner, rewards, dones, infos = step(key, inner, given)
        return self._by_agent(observations), inner, self._by_agent(rewards), dones, infos

    def _ends(self, dones: Any) -> tuple[Array, Array]:
        """Whether the episode is over, and which agents are still playing."""
        done = jnp.asarray(dones["__all__"], bool).reshape(())
        return done, ~self._each(dict.fromkeys(self.env.agents, done) | dones, bool)

    def _ends_without_limit(self, state: State, actions: Array, key: Array) -> tuple[Array, Array]:
        """The same, had the step come one earlier. XLA keeps only what these flags depend on."""
        inner = state.inner
        names = getattr(inner, "_fields", None) or getattr(inner, "__dataclass_fields__", ())
        name = next((name for name in _STEP_COUNTERS if name in names), None)
        if name is None or self.is_mpe:
            return jnp.zeros((), bool), jnp.ones(self.spec.n_agents, bool)
        count = getattr(inner, name)
        earlier = copy.replace(inner, **{name: count - 1})
        done, alive = self._ends(self._step(earlier, actions, key)[3])
        is_the_clock = jnp.all(count == state.steps)
        return done & is_the_clock, alive | ~is_the_clock

    def _each(self, values: Any, dtype: Any) -> Array:
        return jnp.stack([jnp.asarray(values[a], dtype).reshape(()) for a in self.env.agents])

    def _state(self, observations: Any, inner: Any, alive: Array, steps: Array) -> State:
        spec, agents = self.spec, list(enumerate(self.env.agents))

        def for_the_living(rows: Any, otherwise: Any) -> Array:
            stacked = jnp.stack(rows)
            return jnp.where(alive.reshape(-1, *[1] * (stacked.ndim - 1)), stacked, otherwise)

        rows = [encode_observation(spec, i, observations[agent], jnp) for i, agent in agents]
        vectors, images = zip(*rows, strict=True)
        mask = state = None
        if self.find_masks:
            masks = self.find_masks(inner)
            own = [encode_mask(spec, i, masks[agent], jnp) for i, agent in agents]
            mask = for_the_living(own, spec.action_slots)
        if spec.state_size:
            state = self._world_state(observations, inner)
        image = for_the_living(images, 0) if spec.image_shape else None
        observation = Observation(
            for_the_living(vectors, 0), mask, None if self.is_mpe else alive, state, image
        )
        inner = jax.tree.map(
            lambda leaf, like: jnp.asarray(leaf, like.dtype), inner, self.inner_types
        )
        return State(inner, observation, steps)

    def reset(self, key: Array) -> State:
        observations, inner = self.env.reset(key)
        observations = self._by_agent(observations)
        return self._state(observations, inner, jnp.ones(self.spec.n_agents, bool), jnp.int32(0))

    def step(self, state: State, actions: Array, key: Array) -> tuple[State, Outcome]:
        observations, inner, rewards, dones, infos = self._step(state.inner, actions, key)
        steps, (done, alive), info = state.steps + 1, self._ends(dones), self._info(infos)
        truncated = jnp.zeros((), bool)
        if self.is_smax:
            units = getattr(inner, "state", inner).unit_alive
            allies, enemies = (side.any() for side in jnp.split(units, [self.env.num_allies]))
            truncated = done & allies & enemies
            info["won"] = (allies & ~enemies).astype(jnp.float32)
        elif descends_from(self.env, "MABraxEnv") and not self.env.auto_reset:
            truncated = done & (infos["truncation"] > 0)
            alive |= truncated
        elif self.time_limit is not None and not self.resets_itself:
            # JaxMARL has one flag for both kinds of end. A true end would come at any time.
            true_end, survivors = self._ends_without_limit(state, actions, key)
            truncated = done & (steps >= self.time_limit) & ~true_end
            before = True if state.observation.alive is None else state.observation.alive
            alive = jnp.where(truncated, before & survivors, alive)
        outcome = Outcome(self._each(rewards, jnp.float32), done & ~truncated, truncated, info)
        return self._state(observations, inner, alive, steps), outcome

    def _info(self, infos: Mapping[str, Any]) -> dict[str, Array]:
        def is_number(value: Any) -> bool:
            shapes = {getattr(leaf, "shape", None) for leaf in jax.tree.leaves(value)}
            return bool(shapes) and shapes <= {(), (self.spec.n_agents,)}

        info = {}
        numbers = (name for name in infos if isinstance(name, str) and is_number(infos[name]))
        for name in (*numbers, *self.log_info):
            if name in infos:
                means = [jnp.mean(leaf) for leaf in jax.tree.leaves(infos[name])]
                info[name] = jnp.mean(jnp.array(means, jnp.float32))
            elif not (name == "won" and self.is_smax):
                raise unknown("log_info key", name, infos)
        return info

    def observe(self, state: State) -> Observation:
        return state.observation
