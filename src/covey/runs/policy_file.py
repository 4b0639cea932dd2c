"""A policy on disk: its arrays, its design, and where it came from."""

from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from covey.policies.design import Design
from covey.policies.policy import Policy
from covey.runs.folder import BEST_POLICY, LAST_POLICY
from covey.runs.storage import load_arrays, save_arrays
from covey.runs.trees import fill, named_arrays


@dataclass(frozen=True)
class Origin:
    algo: str
    task: str
    env_args: dict[str, Any]
    team_reward: str
    steps: int
    env_workers: int | None = None
    env_timeout: float = 60.0


def save_policy(path: Path, policy: Policy, origin: Origin) -> None:
    header = {"design": asdict(policy.design), "origin": asdict(origin)}
    save_arrays(path, "policy", named_arrays(policy), header)


def read_policy(source: str | PathLike[str], best: bool = False) -> tuple[Policy, Origin]:
    """`source` is a run folder or a policy file."""
    path = Path(source).expanduser()
    if path.is_dir():
        path /= BEST_POLICY if best else LAST_POLICY
    elif best:
        path = path.with_name(BEST_POLICY)
    arrays, header = load_arrays(path, "policy")
    design = pydantic.TypeAdapter(Design).validate_python(header["design"])
    template = Policy.create(design, np.random.default_rng(0))
    return fill(template, arrays, path), Origin(**header["origin"])
