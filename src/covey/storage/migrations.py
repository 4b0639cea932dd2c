"""Convert what earlier releases stored to the present format. Nothing else knows the old ones."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from covey.core.spaces import Box, map_boxes
from covey.core.spec import TeamSpec

if TYPE_CHECKING:  # reading a run's settings imports no JAX
    from covey.policies.spec import PolicySpec

Arrays = dict[str, np.ndarray]
NETWORK_NAMES_OF_1 = {
    "layers.before.": "layers.",
    "layers.gates.": "memory.gates.",
    "layers.memory_weights.": "memory.weights.",
    "layers.after.": "head.",
}
METRICS_OF_1 = (
    *("actor_loss", "critic_loss", "entropy", "explained_variance", "approx_kl", "clip_fraction"),
    *("actor_grad_norm", "critic_grad_norm", "td_loss", "q_value", "grad_norm", "mixer_grad_norm"),
    *("sample_age", "weight_mean", "weight_clipped", "weight_ess"),
)


def _rename(arrays: Arrays, names: Mapping[str, str], prefix: str | None = None) -> None:
    """Replace parts of names: anywhere, or else only just after `prefix`."""
    before = r"(?<!\w)" if prefix is None else f"(?<=^{re.escape(prefix)})"
    pattern = re.compile(f"{before}({'|'.join(map(re.escape, names))})")
    renamed = {pattern.sub(lambda old: names[old[0]], name): x for name, x in arrays.items()}
    arrays.clear()
    arrays |= renamed


def settings_from_1(values: dict[str, Any]) -> dict[str, Any]:
    """State what format 1 always did, and restore a default buffer cut to the run's length."""
    values = dict(values)
    if "env_timeout" in values:  # an outside task
        values = {"image_size": None, "use_rewnorm": False} | values
    repeats = (values.get("n_epochs", 1), values.get("n_minibatch", 1)) != (1, 1)
    if repeats and "ent_coef" in values and "clip_range" not in values:  # a plain policy gradient
        values["use_importance_weights"] = False
    if (shrunken := default_buffer_of_1(values)) and values.get("buffer_size") == shrunken:
        values["buffer_size"] = max(shrunken, 100_000)
    return values


def default_buffer_of_1(values: Mapping[str, Any]) -> int | None:
    """The `buffer_size` that format 1 gave these settings, if they replay."""
    sizes = [values.get(name) for name in ("parallels", "horizon_size", "sequence_length")]
    if not all(type(size) is int and size > 0 for size in (*sizes, values.get("running_steps"))):
        return None
    envs, horizon, length = cast(list[int], sizes)
    smallest = envs * horizon * (-(-length // horizon) + 1)
    return int(max(min(2 * values["running_steps"], 100_000), 4 * smallest))


def spec_from_1(spec: TeamSpec) -> TeamSpec:
    """State the layout that format 1 took each Box to have."""

    def with_layout(box: Box) -> Box:
        first = len(box.shape) == 3 and box.shape[0] < min(box.shape[1:])
        sides = box.shape[1:] if first else box.shape[:2]
        may_be_image = len(box.shape) == 3 or (len(box.shape) == 2 and box.dtype == "uint8")
        layout: Any = "channels_first" if first else "channels_last"
        layout = layout if may_be_image and min(sides) >= 8 else "flat"
        return box if box.axes == layout else replace(box, layout=layout)

    agents = (
        replace(agent, observation_space=map_boxes(with_layout, agent.observation_space))
        for agent in spec.agents
    )
    return replace(spec, agents=tuple(agents))


def policy_spec_from_1(policy_spec: PolicySpec) -> PolicySpec:
    """Format 1 chose the first convolution's stride for each side of an image apart."""
    spec = spec_from_1(policy_spec.team)
    shape = replace(policy_spec.architecture, square_patches=not spec.image_shape)
    return replace(policy_spec, team=spec, architecture=shape)


def _scaling_from_1(arrays: Arrays, name: str) -> None:
    if arrays.pop(f"{name}.count", None) is not None:
        arrays[f"{name}.centre"] = arrays.pop(f"{name}.mean")
        arrays[f"{name}.scale"] = np.sqrt(arrays.pop(f"{name}.variance") + np.float32(0.1))
        arrays[f"{name}.limit"] = np.full_like(arrays[f"{name}.scale"], 10)


def _image_scale_of_1(spec: TeamSpec) -> np.ndarray:
    """[agent, channel]: format 1 divided uint8 images by 255, and took others as they were."""
    assert spec.image_shape is not None
    scale = np.ones((spec.n_agents, spec.image_shape[2]), np.float32)
    for index, image, channels in spec.image_channels():
        scale[index, channels] = 255 if image.dtype == "uint8" else 1
    return scale


def policy_from_1(arrays: Arrays, spec: TeamSpec, prefix: str = "") -> None:
    _rename(arrays, NETWORK_NAMES_OF_1)
    _scaling_from_1(arrays, f"{prefix}scaling")
    if spec.image_shape:
        scale = _image_scale_of_1(spec)
        arrays[f"{prefix}image_scaling.centre"] = np.zeros_like(scale)
        arrays[f"{prefix}image_scaling.scale"] = scale
        arrays[f"{prefix}image_scaling.limit"] = np.full_like(scale, np.finfo(np.float32).max)


def train_state_from_1(
    arrays: Arrays, spec: TeamSpec, fresh: Mapping[str, Any], prefix: str = ""
) -> None:
    """`fresh` names the arrays of a new run, from which those that format 1 lacked are taken."""
    critic = any(name.startswith(f"{prefix}algorithm.critic.") for name in fresh)
    names = {
        "coach": "algorithm.critic" if critic else "algorithm.mixing",
        "statistics": "algorithm.return_moments" if critic else "algorithm.mean_weight",
        "target": "algorithm.target",
        "optimiser": "algorithm.optimisers",
    }
    _rename(arrays, names, prefix)
    policy_from_1(arrays, spec, f"{prefix}policy.")
    _scaling_from_1(arrays, f"{prefix}state_scaling")
    arrays |= {
        k: np.asarray(x) for k, x in fresh.items() if k.startswith(f"{prefix}reward_scaling")
    }


def checkpoint_from_1(
    arrays: Arrays, header: dict[str, Any], spec: TeamSpec, fresh: Mapping[str, Any]
) -> None:
    _rename(arrays, {"learned.": "train."}, "common.")
    names = {"learner.views.": "algorithm.timesteps.", "learner.": "algorithm."}
    _rename(arrays, names | {"cursor.view.": "cursor.timestep."}, "per_env.")
    train_state_from_1(arrays, spec, fresh, "common.train.")
    spare = fresh["common.metrics"].shape[1] - len(METRICS_OF_1)
    arrays["common.metrics"] = np.pad(arrays["common.metrics"], ((0, 0), (0, spare)))
    header["metrics"] = METRICS_OF_1
    arrays["common.fits_scaling"] = np.zeros(2, bool)  # the weights depend on the stored scaling
    for name, array in fresh.items():
        if name.startswith("per_env.observed.") or name == "per_env.algorithm.skipped":
            arrays[name] = np.asarray(array)
        elif name.endswith(".image") and spec.image_dtype != "uint8" and name in arrays:
            # Beside other images, uint8 ones were stored already divided.
            arrays[name] = arrays[name] * _image_scale_of_1(spec)[:, None, None]
