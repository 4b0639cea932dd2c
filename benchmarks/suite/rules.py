"""The search that chose each rule's constants: `python -m suite.rules`, from `benchmarks/`."""

import itertools
from importlib import import_module

import jax
import numpy as np

from suite import TASKS


def mean_returns(env, rule, candidates, episodes=128):
    """The rule's score with each candidate's constants, all on the same episodes."""
    constants = {
        name: np.repeat([candidate[name] for candidate in candidates], episodes)[:, None]
        for name in candidates[0]
    }

    def keys(step):
        own = jax.random.split(jax.random.fold_in(jax.random.key(0), step), episodes)
        return own[np.tile(np.arange(episodes), len(candidates))]

    @jax.jit
    def advance(states, actions, step):
        states, outcome = env.step_batch(states, actions, keys(step))
        return states, env.observe_batch(states).vector, outcome.rewards.mean(-1)

    states, total = jax.jit(lambda: env.reset_batch(keys(0)))(), 0
    seen = jax.jit(env.observe_batch)(states).vector
    for step in range(1, env.spec.max_steps + 1):
        actions = rule(np.moveaxis(np.asarray(seen), -1, 0), **constants)
        actions = np.moveaxis(actions, 0, -1) if env.spec.action_kind == "box" else actions
        states, seen, reward = advance(states, actions, step)
        total += np.asarray(reward)
    return total.reshape(-1, episodes).mean(-1)


if __name__ == "__main__":
    for name in (task.name for task in TASKS.values() if task.kind == "simulator"):
        module = import_module(f"suite.{name}")
        grid = module.RULE_GRID
        tried = [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]
        scores = mean_returns(getattr(module, name.title())(), module.rule, tried)
        for index in np.argsort(-scores)[:3]:
            chosen = ", ".join(f"{key}={value:g}" for key, value in tried[index].items())
            print(f"{name}: {scores[index]:.1f} with {chosen}")
