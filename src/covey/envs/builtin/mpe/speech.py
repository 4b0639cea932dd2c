"""The tasks in which one agent knows where another must go, and has to tell it."""

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array, Outcome
from covey.envs.builtin.mpe.options import ParticleOptions, ReferenceOptions
from covey.envs.builtin.mpe.picture import GREY, LANDMARK_COLOURS, Scene
from covey.envs.builtin.mpe.world import (
    MOVES,
    ParticleEnv,
    World,
    join,
    move,
    offsets,
    squared_length,
)


class SpeechEnv(ParticleEnv):
    """The speakers are the first agents, and each guides the other of the two."""

    n_landmarks = 3
    colour_levels: tuple[float, float]
    """The landmarks are red, green and blue: these are the strong and the weak channels."""

    def _is_goal(self, world: World) -> Array:
        """[speaker, landmark, environment]"""
        return jax.nn.one_hot(world.goals, self.n_landmarks, axis=1, dtype=bool)

    def _goal_colour(self, world: World) -> Array:
        return jnp.where(self._is_goal(world), *np.array(self.colour_levels, np.float32))

    def _squared_miss(self, world: World) -> Array:
        """[speaker, environment]: how far each speaker's listener is from its goal, squared."""
        listeners = world.position[::-1][: self.n_speakers]
        to_each = squared_length(offsets(world.landmarks, listeners))
        return jnp.where(self._is_goal(world), to_each, 0).sum(axis=1)

    def _utter(self, words: Array) -> Array:
        if self.continuous:
            return words[:, : self.n_words]
        return jax.nn.one_hot(words, self.n_words, axis=1, dtype=jnp.float32)

    def render(self, state: World) -> np.ndarray:
        """A listener has the colour of its goal, and a speaker shows its loudest word."""
        assert state.goals is not None and state.speech is not None
        scene = Scene(state, self.max_cycles)
        colours = {1 - speaker: LANDMARK_COLOURS[goal] for speaker, goal in enumerate(state.goals)}
        words = {at: str(said.argmax()) for at, said in enumerate(state.speech) if said.any()}
        for at, position in enumerate(state.position):
            scene.agent(position, state.velocity[at], 0.1, colours.get(at, GREY), words.get(at, ""))
        for landmark, colour in zip(state.landmarks, LANDMARK_COLOURS, strict=True):
            scene.landmark(landmark, colour, filled=True)
        return scene.pixels()


class SpeakerListener(SpeechEnv):
    n_speakers, n_words = 1, 3
    colour_levels = (0.65, 0.15)

    def __init__(self, options: ParticleOptions) -> None:
        super().__init__(options, {"speaker_0": (3, self.n_words), "listener_0": (11, MOVES)})

    def _step(self, world: World, actions: Array) -> tuple[World, Outcome]:
        force = self._thrust(actions).at[0].set(0)
        world = move(world, force)._replace(speech=self._utter(actions[:1]))
        return world, self._outcome(world, -self._squared_miss(world).repeat(2, axis=0))

    def _observe(self, world: World) -> Array:
        landmarks = offsets(world.landmarks, world.position[1:])
        listener = join(world.velocity[1:], landmarks, world.speech)
        speaker = jnp.zeros_like(listener).at[:, :3].set(self._goal_colour(world))
        return jnp.concatenate([speaker, listener])


class Reference(SpeechEnv):
    n_speakers, n_words = 2, 10
    colour_levels = (0.75, 0.25)

    def __init__(self, options: ReferenceOptions) -> None:
        n_actions = MOVES + self.n_words if options.continuous_actions else MOVES * self.n_words
        super().__init__(options, dict.fromkeys(["agent_0", "agent_1"], (21, n_actions)))
        self.own_share = options.local_ratio

    def _step(self, world: World, actions: Array) -> tuple[World, Outcome]:
        words, moves = (actions[:, MOVES:], actions) if self.continuous else divmod(actions, MOVES)
        world = move(world, self._thrust(moves))._replace(speech=self._utter(words))
        own = -jnp.sqrt(self._squared_miss(world))
        rewards = self.own_share * own + (1 - self.own_share) * own.mean(axis=0)
        return world, self._outcome(world, rewards)

    def _observe(self, world: World) -> Array:
        landmarks = offsets(world.landmarks, world.position)
        heard = jnp.flip(jnp.asarray(world.speech), axis=0)
        return join(world.velocity, landmarks, self._goal_colour(world), heard)
