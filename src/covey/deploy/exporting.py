"""Write a team as ONNX models that run without Covey or JAX."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from covey.core.errors import RunError, SettingsError, missing_extra
from covey.deploy.evaluating import fitted, loaded
from covey.policies.spec import PolicySpec
from covey.policies.team import TrainedTeam
from covey.storage.files import replacing, write_text, writing
from covey.training.teams import TeamSource

DESCRIPTION = "policy.json"
_PLAIN_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z][\w-]{0,59}", re.ASCII | re.I)
_DIGEST = "the first 8 bytes, as a big-endian unsigned integer, of the SHA-256 of the UTF-8 text"


def model_files(names: Sequence[str]) -> list[str]:
    """A file name for each agent that is safe, and its own, on any system."""
    lower = [name.lower() for name in names]
    return [
        f"{name}.onnx"
        if _PLAIN_NAME.fullmatch(name) and lower.count(name.lower()) == 1
        else f"{index}-{re.sub(r'[^A-Za-z0-9]+', '_', name)[:60]}.onnx"
        for index, name in enumerate(names)
    ]


def _protocols(policy_spec: PolicySpec, greedy: bool) -> dict[str, Any]:
    """How to make the inputs that come from neither the environment nor the last step."""
    noise = {
        "recipe": "Draw afresh for each step and agent: uniform in [0, 1), or standard normal. To "
        "repeat Covey's own draws, take message_noise and then noise, as float32, from "
        f"numpy.random.default_rng(n), where n is {_DIGEST}",
        "text": "private:{seed}:{name}",
    }
    signal = {
        "size": policy_spec.signal_size,
        "recipe": f"Take {_DIGEST}, modulo size. Teammates share the seed, and step counts the "
        "team's steps from 0 since they were given it.",
        "text": "signal:{seed}:{step}",
    }
    message = {
        "bits": policy_spec.message_bits,
        "senders": list(policy_spec.team.names),
        "recipe": "Run the model with zeros for messages and keep only its message. Then run it "
        "on the same inputs with one row of messages for each sender, zeros for a dead one.",
    }
    return {
        "noise": None if greedy else noise,
        "signal": signal if policy_spec.signal_size else None,
        "message": message if policy_spec.message_bits else None,
    }


def export(
    team: TeamSource,
    out: str | PathLike[str],
    *,
    best: bool = False,
    greedy: bool | None = None,
    trust: bool = False,
    task: Any = None,
    env_args: Mapping[str, Any] | None = None,
) -> Path:
    """Write one ONNX model for each agent, and `policy.json`, into the folder `out`.

    The models act the way that scored better in training, unless `greedy` says otherwise.
    With `task` or `env_args`, there is one for each agent of that task.
    """
    if find_spec("onnx") is None:
        raise missing_extra("exporting", "export")
    from covey.deploy.onnx.model import EXPORT_FORMAT, convert

    source, team, folder = team, loaded(team, best, greedy, trust), Path(out).expanduser()
    if not isinstance(team, TrainedTeam):
        raise SettingsError("only a whole team from one run can be exported; export each run")
    team = fitted(source, team, task, env_args, trust)
    files = model_files(team.spec.names)
    for path in (folder / name for name in (DESCRIPTION, *files)):
        if os.path.lexists(path):
            raise RunError(f"{path} already exists; remove it, or choose another folder")
    models, agents = {}, {}
    for key, name, file in zip(team.agents, team.spec.names, files, strict=True):
        models[folder / file], about = convert(team.agent(key))
        agents[name] = {"file": file, **about}
    description = {
        "format_version": EXPORT_FORMAT,
        "origin": vars(team.origin),
        "greedy": team.greedy,
        **_protocols(team.policy.spec, team.greedy),
        "agents": agents,
    }
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        for path, model in models.items():
            with replacing(path) as partial:
                partial.write_bytes(model)
        write_text(folder / DESCRIPTION, json.dumps(description, indent=2) + "\n")
    except BaseException:  # half an export would stand in the way of the next try
        for path in models:
            path.unlink(missing_ok=True)
        raise
    return folder
