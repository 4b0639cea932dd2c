"""Whether a trained agent can take a seat of a task."""

from dataclasses import replace

from covey.core.spaces import Box, leaves, read_like
from covey.core.spec import AgentSpec


def _box(box: Box) -> str:
    """By its bounds' values, which may have been written as one number or many, whole or not."""
    low, high = (bound.astype("float32").tolist() for bound in box.bounds())
    return f"a Box of {box.dtype}{list(box.shape)} from {low} to {high}"


def misfit(trained: AgentSpec, seat: AgentSpec) -> str | None:
    """How their spaces differ, if they do."""

    def describe(agent: AgentSpec) -> str:
        images = "".join(f", an image of {image.shape}" for image in agent.images)
        paths = ["/".join(map(str, path)) for path, _ in leaves(agent.observation_space)]
        keys = "" if paths in ([""], ["observation"]) else f" under the keys {paths}"
        # A choice means the same in any integer type.
        actions = ", ".join(
            "".join(f"{key!r}: " for key in path)
            + (_box(leaf) if isinstance(leaf, Box) else str(replace(leaf, dtype="int64")))
            for path, leaf in leaves(agent.action_space)
        )
        return f"{agent.vector_size} numbers{images}{keys} and {actions}"

    observed = read_like(seat.observation_space, trained.observation_space)
    seat = replace(seat, observation_space=observed)
    if describe(trained) == describe(seat):
        return None
    return f"{seat.name} was trained with {describe(trained)}, but the task has {describe(seat)}"
