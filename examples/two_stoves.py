"""Two cooks must split up at random. Private coins cannot do that, and a shared signal can.

Run it with `python examples/two_stoves.py [picture.png]`.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import covey

TITLES = {"none": "Private sampling", "signal": "A shared signal"}
STOVES = ["left", "right"]


def train(coordination):
    return covey.get_runner(
        "iac",
        "games/two_stoves",
        coordination=coordination,
        use_rnn=False,  # cooks with a memory could simply take turns
        use_last_action=False,
        use_parameter_sharing=False,
        activation="tanh",
        learning_rate=0.005,
        gae_lambda=0.0,
        running_steps=600_000,
    ).run()


def draw(axes, title, result):
    joint = result.policy.joint_distribution({"agent_0": [1.0], "agent_1": [1.0]})
    axes.imshow(joint.probabilities, cmap="Blues", vmin=0, vmax=0.9)
    for (row, column), probability in np.ndenumerate(joint.probabilities):
        axes.text(column, row, f"{probability:.2f}", ha="center", va="center", size=14)
    axes.set_xticks([0, 1], STOVES)
    axes.set_yticks([0, 1], STOVES)
    axes.set(xlabel="agent_1", ylabel="agent_0")
    axes.set_title(f"{title}\nreturn {result.mean_return:.0f}, KL {joint.kl_from_product:.2f}")


if __name__ == "__main__":
    picture = sys.argv[1] if len(sys.argv) > 1 else "two_stoves.png"
    figure = Figure(figsize=(7, 4), layout="constrained")
    for axes, (coordination, title) in zip(figure.subplots(1, 2), TITLES.items(), strict=True):
        draw(axes, title, train(coordination))
    figure.savefig(picture, bbox_inches="tight")
    print(f"The joint distributions are in {picture}")
