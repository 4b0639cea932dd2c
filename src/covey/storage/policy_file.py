"""A policy on disk: its arrays, its design, and where it came from."""

from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from covey.config.plugins import require_plugins
from covey.config.task_names import ENV_TIMEOUT
from covey.policies.policy import Policy
from covey.policies.spec import PolicySpec
from covey.storage import migrations
from covey.storage.files import load_arrays, save_arrays, stored_version
from covey.storage.folder import policy_path
from covey.storage.names import fill, from_header, named_arrays, to_header


@dataclass(frozen=True)
class Origin:
    algo: str
    task: str
    env_args: dict[str, Any]
    team_reward: str
    steps: int
    env_workers: int | None = None
    env_timeout: float = ENV_TIMEOUT
    limits: dict[str, float] = field(default_factory=dict)
    greedy: bool | None = None
    """Whether it scored better greedy than sampling. Format 1 did not say."""


def save_policy(path: Path, policy: Policy, origin: Origin) -> None:
    header = {"design": to_header(policy.spec), "origin": asdict(origin)}
    save_arrays(path, "policy", named_arrays(policy), header)


def read_policy(
    source: str | PathLike[str], best: bool = False, trust: bool = False
) -> tuple[Policy, Origin]:
    """`trust` allows the classes of someone else's network to be imported."""
    path = policy_path(source, best)
    arrays, header = load_arrays(path, "policy")
    spec = pydantic.TypeAdapter(PolicySpec).validate_python(from_header(header["design"]))
    for part in spec.architecture.own_parts:
        require_plugins(path, {part.role: part.name}, trust)
    if stored_version(path) == 1:
        spec = migrations.policy_spec_from_1(spec)
        migrations.policy_from_1(arrays, spec.team)
    template = Policy.create(spec, np.random.default_rng(0))
    return fill(template, arrays, path), Origin(**header["origin"])
