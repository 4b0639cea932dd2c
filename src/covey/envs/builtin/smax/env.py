"""SMAX behind the environment interface."""

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.spaces import Box, Discrete
from covey.core.spec import AgentSpec, TeamSpec
from covey.core.trajectories import Array, Observation, Outcome
from covey.envs.builtin.smax import combat, enemy, observations
from covey.envs.builtin.smax.options import Options
from covey.envs.builtin.smax.units import FIRST_ATTACK, STOP, Battle, Roster
from covey.envs.vector.batch import BatchEnv
from covey.maths.noise import uniform


class Smax(BatchEnv):
    def __init__(self, options: Options) -> None:
        self.options = options
        self.roster = roster = Roster(options.allies, options.enemies)
        # Unbounded, because a collision can push a unit's own position past the map's edge.
        observation_space = Box((observations.vector_size(roster),))
        action_space = Discrete(FIRST_ATTACK + roster.n_enemies)
        self.spec = TeamSpec(
            agents=tuple(
                AgentSpec(f"ally_{index}", observation_space, action_space, group=unit)
                for index, unit in enumerate(options.allies)
            ),
            state_size=observations.state_size(roster),
            team_reward="mean",
            # The original checks its limit before it counts the step.
            max_steps=options.max_steps + 1,
        )

    def reset_batch(self, keys: Array) -> Battle:
        draws = uniform(keys, 2 * self.roster.size)
        return _transpose(combat.deploy(self.roster, *jnp.split(draws, 2)))

    def step_batch(self, states: Battle, actions: Array, keys: Array) -> tuple[Battle, Outcome]:
        draws = uniform(keys, self.roster.size + self.roster.n_enemies)
        return self.play(states, actions, *jnp.split(draws, [self.roster.size]))

    def play(
        self, states: Battle, actions: Array, weapon_chance: Array, choice_chance: Array
    ) -> tuple[Battle, Outcome]:
        """`step_batch` with its uniform numbers given, as [unit, battle] and [enemy, battle]."""
        roster, options = self.roster, self.options
        before = _transpose(states)
        action = jnp.concatenate(
            [
                jnp.where(before.health[roster.allies] > 0, actions.T, STOP),
                enemy.choose_actions(roster, options, before, choice_chance),
            ],
            dtype=jnp.int32,
        )
        after = combat.fight(roster, before, action, weapon_chance, options.walls_cause_death)
        return _transpose(after), self._judge(before, after)

    def observe_batch(self, states: Battle) -> Observation:
        return observations.observe(self.roster, self.options, _transpose(states))

    def render(self, state: Battle) -> np.ndarray:
        from covey.envs.builtin.smax.picture import draw  # Pillow is only needed here

        return draw(self.roster, state)

    def _judge(self, before: Battle, after: Battle) -> Outcome:
        roster = self.roster
        allies_live = (after.health[roster.allies] > 0).any(axis=0)
        enemies_live = (after.health[roster.enemies] > 0).any(axis=0)
        won = (allies_live & ~enemies_live).astype(jnp.float32)
        harm = ((before.health - after.health) / roster.stats.health)[roster.enemies].mean(axis=0)
        reward = harm + won * self.options.won_battle_bonus
        terminated = ~(allies_live & enemies_live)
        return Outcome(
            rewards=jnp.broadcast_to(reward[:, None], (len(reward), roster.n_allies)),
            terminated=terminated,
            truncated=~terminated & (after.steps >= self.spec.max_steps),
            info={"won": won},
        )


def _transpose(battle: Battle) -> Battle:
    return jax.tree.map(jnp.transpose, battle)


def make(options: Options) -> Smax:
    return Smax(options)
