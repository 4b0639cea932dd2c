"""Groups of settings that several built-in algorithms have."""

import math
from typing import Any

from covey.config.fields import MOST_STEPS, Condition, Fraction, Positive, Steps, setting, switch
from covey.config.settings import Settings
from covey.config.validation import Count
from covey.core.errors import SettingsError
from covey.core.spec import TeamSpec
from covey.maths.schedules import lengthening

ACTION_KINDS = {
    "box": "continuous (Box)",
    "multi_discrete": "MultiDiscrete",
    "mixed": "mixed discrete and Box",
}
REPLAY = Condition("replay=true", lambda settings: settings.uses_replay)
NO_REPLAY = Condition("replay=false, in Q-learning", lambda settings: not settings.uses_replay)


class ValueLossSettings(Settings):
    use_huber_loss: bool = setting(False, "Learn values by Huber's loss, not the squared error.")
    huber_delta: Positive = setting(
        10.0, "Where it turns linear.", needs=switch("use_huber_loss"), traced=True
    )


class MinibatchSettings(Settings):
    """For learning from the latest rollout."""

    n_epochs: Count = setting(1, "Passes over each rollout.", needs=NO_REPLAY, ge=1, le=1000)
    n_minibatch: Count = setting(
        1, "Updates in a pass, each on its own share of the environments.", needs=NO_REPLAY, ge=1
    )

    @property
    def uses_replay(self) -> bool:
        return False

    def completed(self) -> dict[str, Any]:
        return super().completed() | {"n_minibatch": min(self.n_minibatch, self.parallels)}

    def conflicts(self, new_run: bool) -> dict[str, bool]:
        return super().conflicts(new_run) | {
            f"n_minibatch={self.n_minibatch} is more than parallels={self.parallels}: each "
            "minibatch needs an environment": (
                not self.uses_replay and self.n_minibatch > self.parallels
            )
        }

    @property
    def batch(self) -> tuple[int, int]:
        environments, spare = divmod(self.parallels, self.n_minibatch)
        return environments * self.horizon_size, 1 if spare else environments


class ActionValueSettings(Settings):
    """For Q critics and Q-learning."""

    td_lambda: Fraction = setting(
        0.0, "Lambda of the targets; 0 gives one-step targets.", traced=True
    )
    sync_frequency: Steps = setting(
        100, "Updates between copies to the target network; 1 means no lag."
    )
    start_greedy: Fraction = setting(1.0, "Epsilon at the start.", traced=True)
    end_greedy: Fraction = setting(0.05, "Epsilon at the end.", traced=True)
    decay_step_greedy: Steps | None = setting(
        None, "Steps over which epsilon falls. Unset, a fifth of the run.", traced=True
    )
    start_lambda: Fraction | None = setting(
        None,
        "Lambda at the start, from which it moves to `gae_lambda` or `td_lambda`.",
        traced=True,
    )

    def scheduled(self, steps: Any) -> dict[str, Any]:
        now = lengthening(self.start_lambda, self.td_lambda, steps, self.schedule_steps)
        return super().scheduled(steps) | {"td_lambda": now}

    def completed(self) -> dict[str, Any]:
        return super().completed() | {
            "start_greedy": max(self.start_greedy, self.end_greedy),
            "end_greedy": min(self.start_greedy, self.end_greedy),
            "decay_step_greedy": self.decay_step_greedy or max(self.running_steps // 5, 1),
        }

    def conflicts(self, new_run: bool) -> dict[str, bool]:
        return super().conflicts(new_run) | {
            f"{self.algo} cannot learn messages: its action values give the sender no gradient; "
            "use iac, central_v, ippo or mappo, or coordination=signal": (
                self.coordination == "message"
            )
        }

    def check_task(self, team: TeamSpec) -> None:
        super().check_task(team)
        if team.action_kind != "discrete":
            raise SettingsError(
                f"{self.algo} needs one Discrete action for each agent, but {self.task} has "
                f"{ACTION_KINDS[team.action_kind]} actions; use iac, central_v, ippo or mappo"
            )


class ReplaySettings(Settings):
    buffer_size: Steps | None = setting(
        None,
        "Slots kept, over all environments. Unset, 100,000, or for an actor-critic a third of a "
        "longer run, up to a million; but no more than fit in 0.5 GB.",
        needs=REPLAY,
    )
    batch_size: Count = setting(128, "Sequences in an update.", needs=REPLAY, ge=1, le=2**20)
    sequence_length: Count | None = setting(
        None,
        "Slots in a sequence. Unset, 1, or `horizon_size` with a GRU or `td_lambda`.",
        needs=REPLAY,
        ge=1,
        le=2**16,
    )
    training_frequency: Steps = setting(
        64, "Steps collected for each update.", needs=REPLAY, traced=True
    )
    start_training: Count = setting(
        1000, "Steps before the first update.", needs=REPLAY, traced=True, ge=0, le=MOST_STEPS
    )

    @property
    def uses_replay(self) -> bool:
        return True

    @property
    def length(self) -> int:
        """The slots in a sequence."""
        return self.sequence_length or (max(self.horizon_size, 2) if self.needs_sequences else 1)

    @property
    def needs_sequences(self) -> bool:
        return self.use_rnn

    @property
    def usual_buffer(self) -> int:
        """The slots kept if `buffer_size` is unset, and they fit."""
        return 100_000

    def updates_due(self, steps: Any) -> Any:
        """How many updates have been made, in all, once `steps` steps are done."""
        return (steps - self.start_training) // self.training_frequency

    @property
    def fewest_rollouts_kept(self) -> int:
        """A replay buffer must hold a whole sequence, besides the rollout being overwritten."""
        return -(-self.length // self.horizon_size) + 1

    @property
    def smallest_buffer(self) -> int:
        return self.parallels * self.horizon_size * self.fewest_rollouts_kept

    @property
    def batch(self) -> tuple[int, int]:
        """Batches draw evenly from blocks of environments, on any number of devices."""
        if not self.uses_replay:
            return super().batch
        return self.batch_size * (self.length + 1), math.gcd(self.parallels, self.batch_size)

    def completed(self) -> dict[str, Any]:
        steps, start = self.running_steps, self.start_training
        if "start_training" not in self.model_fields_set:
            start = min(start, steps // 10)
        return super().completed() | {
            "sequence_length": self.length,
            # Replay makes learning cost about as much as simulating, and is old already.
            "overlap": self.uses_replay and bool(self.step_cost),
            "start_training": start,
            "training_frequency": max(min(self.training_frequency, steps - start), 1),
            "buffer_size": self.buffer_size and max(self.buffer_size, 4 * self.smallest_buffer),
        }

    def conflicts(self, new_run: bool) -> dict[str, bool]:
        if not self.uses_replay:
            return super().conflicts(new_run)
        steps, start, every = self.running_steps, self.start_training, self.training_frequency
        too_short = f"running_steps={steps} would end the run before its first update"
        # The last rollout is played out in full, so the run need only begin the one that it needs.
        waiting = self.parallels * self.horizon_size * (self.fewest_rollouts_kept - 2)
        return super().conflicts(new_run) | {
            f"with a memory, sequences start where rollouts do, so sequence_length={self.length} "
            f"must be at least horizon_size={self.horizon_size}": (
                self.use_rnn and self.length < self.horizon_size
            ),
            f"buffer_size={self.buffer_size} is too small for parallels={self.parallels} and "
            f"horizon_size={self.horizon_size}; the least is {self.smallest_buffer}": (
                (self.buffer_size or math.inf) < self.smallest_buffer
            ),
            # A stored run must still open, to be extended.
            f"{too_short}, which comes after start_training={start} and "
            f"training_frequency={every}": new_run and start + every > steps,
            f"{too_short}: each of parallels={self.parallels} environments must first play "
            f"sequence_length={self.length} slots": new_run and steps <= waiting,
        }
