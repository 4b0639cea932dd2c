"""What a policy is, apart from its numbers. It is stored with the policy and fixes its shapes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from covey.config.settings import Settings
from covey.core.encoding import action_shape
from covey.core.spec import TeamSpec
from covey.core.trajectories import Observation, TimeStep
from covey.networks.architecture import Architecture
from covey.networks.sharing import Sharing

Exploration = Literal["softmax", "bounded_softmax", "epsilon_greedy", "soft", "deterministic"]


@dataclass(frozen=True)
class PolicySpec:
    team: TeamSpec
    kind: Exploration
    architecture: Architecture
    sharing: Sharing
    agent_id: bool
    last_action: bool
    scaled_inputs: bool
    masks: bool
    fingerprint: bool
    signal_size: int
    message_bits: int

    @classmethod
    def of(cls, settings: Settings, team: TeamSpec, kind: Exploration) -> Self:
        sharing = Sharing.of(team, settings.use_parameter_sharing)
        return cls(
            team=team,
            kind=kind,
            architecture=Architecture.of(settings),
            sharing=sharing,
            agent_id=settings.use_agent_id and sharing.n_sets < team.n_agents,
            last_action=settings.use_last_action,
            scaled_inputs=settings.use_obsnorm,
            masks=settings.use_actions_mask,
            fingerprint=False,
            signal_size=settings.signal_size if settings.coordination == "signal" else 0,
            message_bits=settings.message_bits if settings.coordination == "message" else 0,
        )

    @property
    def continuous(self) -> bool:
        """Whether the actions hold no discrete choice."""
        return self.team.action_kind == "box"

    @property
    def greedy_by_default(self) -> bool:
        return self.kind in ("epsilon_greedy", "soft", "deterministic")

    @property
    def remembers_messages(self) -> bool:
        return bool(self.message_bits and self.architecture.memory_size)

    @property
    def action_shape(self) -> tuple[int, ...]:
        """The shape of one agent's padded action."""
        return action_shape(self.team)[1:]

    @cached_property
    def action_ranges(self) -> np.ndarray:
        """[4, agent, number]: the centre, radius, low and high, for actions that hold a Box.

        The network's -1 to 1 spans a bounded dimension; others, and choices, are taken as they are.
        """
        ranges = np.zeros((4, *action_shape(self.team)), np.float32)
        ranges[1, :, : self.team.n_choices], ranges[3, :, : self.team.n_choices] = 1, np.inf
        for index, box, place in self.team.action_boxes():
            low, high = box.bounds()
            bottom, top = np.where(box.bounded, low, -1), np.where(box.bounded, high, 1)
            with np.errstate(over="ignore"):  # a bound past float32 is no bound
                ranges[:, index, place] = (top + bottom) / 2, (top - bottom) / 2, low, high
        return ranges

    def no_actions(self, *leading: int) -> np.ndarray:
        """The previous actions at an episode's start."""
        actions = np.full((*leading, *self.action_shape), -1, self.team.action_dtype)
        if self.team.has_boxes:
            actions[..., self.team.n_choices :] = 0
        return actions

    def blank_observation(self, *leading: int) -> Observation:
        spec, rows = self.team, (*leading, self.team.n_agents)
        return Observation(
            np.zeros((*rows, spec.vector_size), np.float32),
            state=np.zeros((*leading, spec.state_size), np.float32) if spec.state_size else None,
            image=spec.image_shape and np.zeros((*rows, *spec.image_shape), spec.image_dtype),
        )

    def blank_timestep(self, observation: Observation) -> TimeStep:
        """A slot that ends an episode, so that the next one starts afresh."""
        leading, agents = observation.vector.shape[:-2], self.team.n_agents
        heard = np.zeros((*leading, agents * self.message_bits), np.int32)
        return TimeStep(
            observation,
            ended=np.ones(leading, bool),
            terminal=np.zeros(leading, bool),
            last_actions=self.no_actions(*leading, agents) if self.last_action else None,
            last_messages=heard if self.remembers_messages else None,
            signal=np.zeros(leading, np.int32) if self.signal_size else None,
            fingerprint=np.zeros((*leading, 2), np.float32) if self.fingerprint else None,
        )
