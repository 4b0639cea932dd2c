"""Steps a second of the bare environments, beside JaxMARL's and the original packages.

    python benchmarks/environments.py [mpe] [smax] [lbf] [rware]

Every environment takes random legal actions, makes all its observations, and starts a new episode
when one ends. Random numbers are drawn outside the timed part, on both sides. The slot in which
Covey resets an environment is timed, but is not counted as a step.
"""

import argparse
import contextlib
import importlib
import sys
import time

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from covey.envs.catalogue import task_options
from covey.envs.vector.batch import advance

BATCH_SIZES = (16, 256, 4096)
SECONDS = 0.7
TASKS = {
    "mpe": ["simple_spread_v3"],
    "smax": ["3m", "2s3z", "10m_vs_11m"],
    "lbf": ["Foraging-10x10-3p-3f-v3"],
    "rware": ["rware-tiny-4ag-v2"],
}
ORIGINALS = {"lbf": "lbforaging", "rware": "rware"}
SMALL_AND_LARGE = {
    "mpe": [("simple_spread_v3", {"N": 3}), ("simple_spread_v3", {"N": 30})],
    "smax": [("3m", {}), ("27m_vs_30m", {})],
}
SMAX_BASELINE = {"see_enemy_actions": True, "walls_cause_death": True, "attack_mode": "closest"}


def pick_legal(mask, uniform):
    """One of the allowed actions, evenly, from one uniform number for each agent."""
    if mask.ndim == 2:  # the same for every environment, and all allowed
        return (uniform * mask.sum(axis=-1)).astype(jnp.int32)
    allowed_so_far = jnp.cumsum(mask, axis=-1)
    return jnp.argmax(allowed_so_far > uniform[..., None] * allowed_so_far[..., -1:], axis=-1)


# A player has `start(keys)` and `step(carry, keys, uniforms)`, which also counts the steps taken.
# All that an environment returns stays in the carry, so that the compiler cannot skip any of it.


class CoveyPlayer:
    def __init__(self, family, task_id, env_args):
        options = task_options(family, task_id, env_args)
        self.env = importlib.import_module(f"covey.envs.builtin.{family}.env").make(options)
        self.n_agents = self.env.spec.n_agents
        self.slots_to_include_resets = self.env.spec.max_steps + 1

    def start(self, keys):
        states = self.env.reset_batch(keys)
        return states, self.env.observe_batch(states), jnp.zeros(len(keys), bool), None

    def step(self, carry, keys, uniforms):
        states, observation, ended, _ = carry
        mask = observation.action_mask
        actions = pick_legal(self.env.spec.action_slots if mask is None else mask, uniforms)
        states, observation, outcome = advance(self.env, states, ended, actions, keys)
        carry = states, observation, outcome.terminated | outcome.truncated, outcome
        return carry, (~ended).sum()


class JaxMarlPlayer:
    slots_to_include_resets = 0  # it computes a reset on every step

    def __init__(self, family, task_id):
        with contextlib.redirect_stdout(sys.stderr):  # its greeting would break the table
            import jaxmarl
            from jaxmarl.environments.smax import HeuristicEnemySMAX, map_name_to_scenario

        self.has_masks = family == "smax"
        if self.has_masks:
            self.env = HeuristicEnemySMAX(scenario=map_name_to_scenario(task_id), **SMAX_BASELINE)
        else:
            self.env = jaxmarl.make(f"MPE_{task_id}")
        self.n_agents = len(self.env.agents)

    def start(self, keys):
        observations, states = jax.vmap(self.env.reset)(keys)
        return states, observations, None

    def step(self, carry, keys, uniforms):
        states, names = carry[0], self.env.agents
        if self.has_masks:
            masks = jax.vmap(self.env.get_avail_actions)(states)
            mask = jnp.stack([masks[name] for name in names], axis=1)
        else:
            mask = np.ones((self.n_agents, self.env.action_space(names[0]).n), bool)
        actions = dict(zip(names, pick_legal(mask, uniforms).T, strict=True))
        observations, states, *outcome = jax.vmap(self.env.step)(keys, states, actions)
        return (states, observations, outcome), len(keys)


class Rollout:
    """A compiled loop over a player's steps."""

    def __init__(self, player, size):
        self.player, self.size, self.length = player, size, max(4, 8192 // size)
        keys, uniforms = self.draws(0)
        *carry, _ = jax.jit(player.start)(keys[0])
        (*_, outcome), _ = jax.eval_shape(player.step, (*carry, None), keys[0], uniforms[0])
        self.carry = (*carry, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), outcome))

        def run(carry, draws):
            return jax.lax.scan(lambda carry, now: player.step(carry, *now), carry, draws)

        started = time.perf_counter()
        self.run = jax.jit(run).lower(self.carry, (keys, uniforms)).compile()
        self.compile_seconds = time.perf_counter() - started

    def draws(self, seed):
        rng, shape = np.random.default_rng(seed), (self.length, self.size)
        keys = jax.random.wrap_key_data(rng.integers(2**32, size=(*shape, 2), dtype=np.uint32))
        uniforms = jnp.asarray(rng.random((*shape, self.player.n_agents), np.float32))
        return jax.block_until_ready((keys, uniforms))

    def steps_per_second(self):
        carry, _ = jax.block_until_ready(self.run(self.carry, self.draws(1)))
        steps = seconds = slots = 0
        while seconds < SECONDS or slots < self.player.slots_to_include_resets:
            draws = self.draws(2 + slots)
            started = time.perf_counter()
            carry, counts = jax.block_until_ready(self.run(carry, draws))
            seconds += time.perf_counter() - started
            steps += np.asarray(counts).sum()
            slots += self.length
        return steps / seconds


def original_steps_per_second(package, task_id):
    env = gymnasium.make(f"{package}:{task_id}", disable_env_checker=True)
    env.reset(seed=0)
    sizes = [space.n for space in env.action_space]
    joint_actions = np.random.default_rng(0).integers(sizes, size=(10_000, len(sizes))).tolist()
    started = time.perf_counter()
    for actions in joint_actions:
        _, _, terminated, truncated, _ = env.step(actions)
        if terminated or truncated:
            env.reset()
    return len(joint_actions) / (time.perf_counter() - started)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def compare_speed(family, task_id):
    ours = CoveyPlayer(family, task_id, {})
    if family in ORIGINALS:
        peer = f"{ORIGINALS[family]}, one core"
        one_core = original_steps_per_second(ORIGINALS[family], task_id)
        their_speeds = [one_core] * len(BATCH_SIZES)
    else:
        peer, theirs = "JaxMARL", JaxMarlPlayer(family, task_id)
        their_speeds = [Rollout(theirs, size).steps_per_second() for size in BATCH_SIZES]
    for size, their_speed in zip(BATCH_SIZES, their_speeds, strict=True):
        speed = Rollout(ours, size).steps_per_second()
        figures = f"{speed:,.0f}", peer, f"{their_speed:,.0f}", f"{speed / their_speed:.1f}x"
        print_row(f"{family}/{task_id}", f"{size:,}", *figures)


def compare_compile_time(family):
    cells, seconds = [], []
    for task_id, env_args in SMALL_AND_LARGE[family]:
        seconds.append(Rollout(CoveyPlayer(family, task_id, env_args), 256).compile_seconds)
        settings = "".join(f" {name}={value}" for name, value in env_args.items())
        cells += [f"{family}/{task_id}{settings}", f"{seconds[-1]:.2f}"]
    print_row(*cells, f"{seconds[1] / seconds[0]:.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", help=f"any of {', '.join(TASKS)} (default: all)")
    families = parser.parse_args().families or list(TASKS)
    if unknown := set(families) - set(TASKS):
        parser.error(f"unknown family {unknown.pop()!r}; choose from {', '.join(TASKS)}")
    jax.config.update("jax_enable_compilation_cache", False)

    print_header("Task", "Environments", "Covey, steps/s", "Peer", "Peer, steps/s", "Ratio")
    for family in families:
        for task_id in TASKS[family]:
            compare_speed(family, task_id)
    if growing := [family for family in families if family in SMALL_AND_LARGE]:
        print_header("Small task", "Compile, s", "Large task", "Compile, s", "Ratio")
        for family in growing:
            compare_compile_time(family)


if __name__ == "__main__":
    main()
