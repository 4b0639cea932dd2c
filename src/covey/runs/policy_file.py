"""A policy on disk: its arrays, its design, and where it came from."""

from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from covey.config.settings import ENV_TIMEOUT
from covey.policies.design import Design
from covey.policies.policy import Policy
from covey.runs import migrations
from covey.runs.folder import policy_path
from covey.runs.storage import load_arrays, save_arrays, stored_version
from covey.runs.trees import fill, named_arrays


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
    header = {"design": asdict(policy.design), "origin": asdict(origin)}
    save_arrays(path, "policy", named_arrays(policy), header)


def read_policy(source: str | PathLike[str], best: bool = False) -> tuple[Policy, Origin]:
    path = policy_path(source, best)
    arrays, header = load_arrays(path, "policy")
    design = pydantic.TypeAdapter(Design).validate_python(header["design"])
    if stored_version(path) == 1:
        design = migrations.design_from_1(design)
        migrations.policy_from_1(arrays, design.spec)
    template = Policy.create(design, np.random.default_rng(0))
    return fill(template, arrays, path), Origin(**header["origin"])
