"""The learning-curve picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from covey.storage.files import replacing
from covey.storage.metrics import Row


def draw_curve(
    path: Path,
    rows: Sequence[Row],
    title: str,
    team_reward: str,
    steps: int | None,
    lines: Mapping[str, float],
) -> None:
    """`steps` is the number over which episodes were scored, if they did not end.

    `lines` are other teams' scores, by name.
    """
    # A bare Figure needs no display and leaves the user's pyplot state alone.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    label = f"return{f' in {steps:,} steps' if steps else ''} ({team_reward} over agents)"
    if steps:
        rows = [
            {"return": steps * row["mean_reward"]} | row if "return_so_far" in row else row
            for row in rows
        ]
    figure = Figure(figsize=(7, 4))
    figure.subplots_adjust(left=0.11, right=0.97, bottom=0.12, top=0.92)
    axes = figure.add_subplot(xlabel="steps", ylabel=label)
    for column, name, style in (("return", "training", "-"), ("eval_return", "evaluation", "o-")):
        known = [row for row in rows if column in row]
        axes.plot([row["step"] for row in known], [row[column] for row in known], style, label=name)
    for (name, score), style in zip(lines.items(), (":", "--"), strict=False):
        axes.axhline(score, color="0.3", linestyle=style, label=name)
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    for text in axes.legend(loc="best").get_texts():
        text.set_parse_math(False)
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=110)
