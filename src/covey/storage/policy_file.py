"""A policy on disk: its arrays, its design, and where it came from."""

from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from covey.config.settings import ENV_TIMEOUT
from covey.policies.policy import Policy
from covey.policies.spec import PolicySpec
from covey.storage import migrations
from covey.storage.files import load_arrays, save_arrays, stored_version
from covey.storage.folder import policy_path
from covey.storage.trees import fill, named_arrays


@dataclass(frozen=True)
class Origin:
    algo: str
    task: str
    env_args: dict[str, Any]
    team_reward: str
    steps: int
    env_workers: int | None = None
    env_timeout: float = ENV_TIMEOUT


def save_policy(path: Path, policy: Policy, origin: Origin) -> None:
    header = {"design": asdict(policy.spec), "origin": asdict(origin)}
    header["design"]["spec"] = header["design"].pop("team")
    save_arrays(path, "policy", named_arrays(policy), header)


def read_policy(source: str | PathLike[str], best: bool = False) -> tuple[Policy, Origin]:
    path = policy_path(source, best)
    arrays, header = load_arrays(path, "policy")
    stored = header["design"] | {"team": header["design"]["spec"]}
    policy_spec = pydantic.TypeAdapter(PolicySpec).validate_python(stored)
    if stored_version(path) == 1:
        policy_spec = migrations.policy_spec_from_1(policy_spec)
        migrations.policy_from_1(arrays, policy_spec.team)
    template = Policy.create(policy_spec, np.random.default_rng(0))
    return fill(template, arrays, path), Origin(**header["origin"])
