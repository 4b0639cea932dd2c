"""XuanCe's `make_envs` and agent classes, over one Covey run."""

import random
import time
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np

from covey.compat.xuance.configs import find_model, settle
from covey.compat.xuance.keys import LAST_RATE_FACTOR
from covey.compat.xuance.tasks import find_target
from covey.config.fields import Steps
from covey.config.layers import merge
from covey.config.validation import Model, validate
from covey.core.errors import RunError, SettingsError
from covey.core.spaces import to_gymnasium
from covey.envs.catalogue import check_task
from covey.envs.registry import Task, make_task
from covey.policies.team import TrainedTeam
from covey.storage.files import load_arrays, save_arrays, stored_version, writing
from covey.storage.metrics import require_logger
from covey.storage.migrations import train_state_from_1
from covey.storage.names import fill, named_arrays
from covey.storage.policy_file import read_policy
from covey.training.devices import start_jax
from covey.training.evaluation import Evaluator
from covey.training.first_state import first_train_state
from covey.training.job import Job
from covey.training.sample import unfitted
from covey.training.trainer import TEST

PathName = str | PathLike[str]
LEARNER_SUFFIX = ".learner"


class Counts(Model):
    parallels: Steps | None = None
    train_steps: Steps = 1
    test_episodes: Steps = 1


def set_seed(seed: int) -> None:
    """Seed the global generators, for the script's own use. A run needs only its `seed` key."""
    random.seed(seed)
    np.random.seed(seed)


def _values(config: Any) -> dict[str, Any]:
    return merge(config if isinstance(config, dict) else vars(config))


@dataclass
class Environments:
    """Which environments to train on. The agents open and step them."""

    name: str
    env_args: dict[str, Any]
    num_envs: int | None
    adapter: dict[str, Any]

    @cached_property
    def task(self) -> Task:
        start_jax()
        return make_task(self.name, self.env_args, **self.adapter)

    @property
    def agents(self) -> list[str]:
        return list(self.task.spec.names)

    @property
    def num_agents(self) -> int:
        return self.task.spec.n_agents

    @property
    def max_episode_steps(self) -> int | None:
        return self.task.spec.max_steps

    @property
    def observation_space(self) -> dict[str, Any]:
        return {a.name: to_gymnasium(a.observation_space) for a in self.task.spec.agents}

    @property
    def action_space(self) -> dict[str, Any]:
        return {a.name: to_gymnasium(a.action_space) for a in self.task.spec.agents}

    def close(self) -> None:
        """Nothing is open here: `finish` closes what the agents opened."""


def make_envs(config: Any) -> Environments:
    """The environments that a config's `env_name`, `env_id` and `parallels` describe."""
    values = _values(config)
    target = find_target(values, None)
    check_task(target.name, target.env_args)
    parallels = validate(Counts, {"parallels": values.get("parallels")}, "setting").parallels
    return Environments(target.name, target.env_args, parallels, target.adapter)


class Agents:
    """A team in training. Its metrics and checkpoints go to a run folder under `log_dir`."""

    algo: ClassVar[str]

    def __init__(self, config: Any, envs: Environments | None = None) -> None:
        envs = make_envs(config) if envs is None else envs
        if not isinstance(envs, Environments):
            raise SettingsError(f"envs must come from covey.make_envs, but is {envs!r:.60}")
        self.config, self.train_envs, values = config, envs, _values(config)
        job: dict[str, Any] = {"algo": self.algo, "task": envs.name, "env_args": envs.env_args}
        job |= {"parallels": envs.num_envs} if envs.num_envs else {}
        self.model_dir_load = str(values.pop("model_dir", None) or "models")
        resolved = settle({}, values, job, xuance=True)
        if "end_factor_lr_decay" not in values:  # so that training can go past running_steps
            rate = {"end_factor_lr_decay": LAST_RATE_FACTOR}
            resolved = resolved._replace(settings=resolved.settings.model_copy(update=rate))
        require_logger(resolved.settings)
        self._run = Job(resolved.settings, notices=resolved.notices).start()
        self.settings = self._run.settings
        self._asked, self._finished = 0, False
        self.n_envs, self.log_dir = self.settings.parallels, str(self._run.folder.path)
        self.agent_keys = list(self._run.trainer.task.spec.names)
        self.n_agents = len(self.agent_keys)
        stamp = f"seed_{self.settings.seed}_{time.strftime('%Y_%m%d_%H%M%S')}"
        self.model_dir_save = str(Path(self.model_dir_load, stamp).absolute())

    @property
    def current_step(self) -> int:
        return self._run.steps

    @property
    def team(self) -> TrainedTeam:
        """The present policy, as `covey.load_policy` would give it."""
        return self._run.team()

    def train(self, train_steps: int) -> dict[str, float]:
        """Train for `train_steps` more steps of each environment. Returns the latest metrics."""
        if self._finished:
            raise RunError("these agents are finished; make new ones and use load_model")
        steps = validate(Counts, {"train_steps": train_steps}, "argument").train_steps
        # Counted from what was asked, so that whole rollouts do not add up to a surplus.
        self._asked += steps * self.n_envs
        try:
            self._run.train(self._asked)
        finally:  # what an interrupted call left undone is not owed by the next
            self._asked = min(self._asked, self._run.steps)
        return dict(self._run.log.rows[-1])

    def test(
        self,
        test_episodes: int,
        deterministic_policy: bool = True,
        test_envs: Environments | None = None,
        close_envs: bool = True,
    ) -> list[float]:
        """The team's return in each episode. Every call plays from the same starts."""
        if isinstance(deterministic_policy, Environments):  # XuanCe's Q agents lack this argument
            deterministic_policy, test_envs = True, deterministic_policy
        episodes = validate(Counts, {"test_episodes": test_episodes}, "argument").test_episodes
        trainer = self._run.trainer
        task = trainer.task if test_envs is None else test_envs.task
        self.team.for_task(task.spec)  # refuses other spaces
        greedy = deterministic_policy or trainer.policy_spec.greedy_by_default
        evaluator = Evaluator(
            task,
            trainer.policy_spec,
            episodes,
            self._run.team_reward,
            greedy,
            self.settings.test_steps,
        )
        with closing(evaluator):
            return evaluator(trainer.policy, [self.settings.seed, TEST]).returns.tolist()

    def save_model(self, model_name: PathName, model_path: PathName | None = None) -> Path:
        """Write the policy under this name, and beside it the critic or mixer and the optimiser."""
        path = Path(model_path or self.model_dir_save, model_name)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        self._run.save_policy(path)
        train = named_arrays(self._run.trainer.state.common.train)
        save_arrays(path.with_name(path.name + LEARNER_SUFFIX), "learner", train, self.algo)
        return path

    def load_model(self, path: PathName, model: PathName | None = None) -> None:
        """Go on from a model's file, or from the newest model in a folder."""
        given = Path(path, model or "")
        just_saved = Path(self.model_dir_save, given)
        file = find_model(just_saved if just_saved.is_file() and not given.exists() else given)
        stored = read_policy(file)[0]
        self._run.read_task_as(stored.spec)
        trainer = self._run.trainer
        state = jax.device_get(trainer.state)
        train = state.common.train
        if stored.spec.architecture != trainer.policy_spec.architecture:
            raise RunError(
                f"{file} does not fit: it has {stored.spec.architecture}, "
                f"but these agents have {trainer.policy_spec.architecture}"
            )
        policy = train.policy.adopting(stored)
        beside = file.with_name(file.name + LEARNER_SUFFIX)
        arrays, algo = load_arrays(beside, "learner") if beside.is_file() else ({}, None)
        if algo == self.algo:
            if stored_version(beside) == 1:
                train_state_from_1(arrays, stored.spec.team, named_arrays(train))
            # The step count starts afresh, as in XuanCe, and the count of updates goes with it.
            train = fill(train, arrays, beside)._replace(updates=train.updates)
        else:  # a critic or a target network would still describe the old policy
            rng = np.random.default_rng(self.settings.seed)
            train = train._replace(state=first_train_state(trainer.algorithm, policy, rng).state)
        train = train._replace(policy=policy)
        fits = state.common.fits_scaling & unfitted(train)
        common = state.common._replace(train=train, fits_scaling=fits)
        trainer.restore(state._replace(common=common))

    def finish(self) -> None:
        """Close the environments and the logs."""
        self._finished = True
        self._run.close()


class IAC_Agents(Agents):
    algo = "iac"


class IAC_Q_Agents(Agents):
    algo = "iac_q"


class CentralV_Agents(Agents):
    algo = "central_v"


class CentralQV_Agents(Agents):
    algo = "central_qv"


class COMA_Agents(Agents):
    algo = "coma"


class IPPO_Agents(Agents):
    algo = "ippo"


class MAPPO_Agents(Agents):
    algo = "mappo"


class HAPPO_Agents(Agents):
    algo = "happo"


class IQL_Agents(Agents):
    algo = "iql"


class VDN_Agents(Agents):
    algo = "vdn"


class QMIX_Agents(Agents):
    algo = "qmix"


class QPLEX_Agents(Agents):
    algo = "qplex"


class MADDPG_Agents(Agents):
    algo = "maddpg"


class MATD3_Agents(Agents):
    algo = "matd3"


class ISAC_Agents(Agents):
    algo = "isac"


class MASAC_Agents(Agents):
    algo = "masac"
