"""Film a team as a GIF or a video, with no display."""

import itertools
import sys
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps
from pydantic import Field

from covey.config.team_names import names_run
from covey.config.validation import Count, Model, validate
from covey.core.errors import SettingsError, missing_extra
from covey.deploy.evaluating import steps_to_play, team_and_task
from covey.envs.base import EnvPool
from covey.envs.registry import open_pool
from covey.storage.files import replacing, writing
from covey.training.playing import play_pool
from covey.training.scores import episode_seeds, usual_steps
from covey.training.seating import Seating, seat_team
from covey.training.teams import TeamSource, team_name
from covey.training.trainer import TEST

DEFAULT_NAME = "watch.gif"
PAUSE_SECONDS = 0.5  # on each episode's last picture
MOST_GIF_PIXELS = 10**9  # Pillow holds a GIF's frames in memory


class Filming(Model):
    episodes: Count = Field(ge=1, le=1000)
    seed: Count = Field(ge=0, lt=2**32)
    fps: Count = Field(ge=1, le=50)
    steps: Count | None = Field(ge=1)


def _pictures(seating: Seating, pool: EnvPool, filming: Filming) -> Iterator[Image.Image]:
    limit, unfinished = filming.steps or usual_steps(pool.spec), 0
    for seeds in episode_seeds([filming.seed, TEST], filming.episodes):
        for steps in play_pool(seating, pool, seeds[None], limit):  # noqa: B007
            picture = Image.fromarray(pool.render())
            yield picture
        unfinished += not (steps.outcome.terminated | steps.outcome.truncated)[0]
        yield from itertools.repeat(picture, round(PAUSE_SECONDS * filming.fps))
    if unfinished:
        print(
            f"Note: {unfinished} of {filming.episodes} episodes had not ended after the "
            f"{limit:,} steps filmed; --steps (in Python, steps=) sets how many",
            file=sys.stderr,
        )


def _write_gif(path: Path, first: Image.Image, rest: Iterator[Image.Image], fps: int) -> None:
    most = MOST_GIF_PIXELS // (first.width * first.height)

    def frames() -> Iterator[Image.Image]:
        for count, picture in enumerate(rest, start=2):
            if count > most:
                raise SettingsError(
                    f"a GIF of this size holds at most {most:,} frames; watch fewer episodes, or "
                    "write an .mp4"
                )
            yield ImageOps.pad(picture, first.size)

    first.save(path, "GIF", save_all=True, append_images=frames(), duration=1000 / fps, loop=0)


def _write_mp4(path: Path, first: Image.Image, rest: Iterator[Image.Image], fps: int) -> None:
    import av

    with av.open(str(path), "w", format="mp4") as video:
        # The pixel format that every player reads needs even sides.
        width, height = (side + side % 2 for side in first.size)
        stream = video.add_stream("libx264", fps, width=width, height=height, pix_fmt="yuv420p")
        for picture in itertools.chain([first], rest):
            video.mux(stream.encode(av.VideoFrame.from_image(ImageOps.pad(picture, first.size))))
        video.mux(stream.encode())


_WRITERS = {".gif": _write_gif, ".mp4": _write_mp4}


def watch(
    team: TeamSource,
    out: str | PathLike[str] | None = None,
    episodes: int = 1,
    *,
    task: Any = None,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    best: bool = False,
    greedy: bool | None = None,
    fps: int = 10,
    steps: int | None = None,
    trust: bool = False,
) -> Path:
    """Write episodes to `out`, a .gif or .mp4; by default, `watch.gif` in the run folder.

    They are the episodes that `evaluate` scores with the same `seed`.
    """
    asked = {"episodes": episodes, "seed": seed, "fps": fps, "steps": steps_to_play([team], steps)}
    filming = validate(Filming, asked, "argument")
    if out is None:
        home = Path(team_name(team)).expanduser() if names_run(team) else Path()
        out = (home if home.is_dir() else Path()) / DEFAULT_NAME
    path = Path(out).expanduser().absolute()
    if (write := _WRITERS.get(path.suffix.lower())) is None:
        raise SettingsError(f"cannot write {path}: the name must end in {' or '.join(_WRITERS)}")
    if write is _write_mp4 and find_spec("av") is None:
        raise missing_extra("video other than a .gif", "video")
    seating = seat_team(*team_and_task(team, task, env_args, best, greedy, trust))
    with open_pool(seating.task, 1, render=True) as pool:
        pictures = _pictures(seating, pool, filming)
        first = next(pictures)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as unfinished:
            write(unfinished, first, pictures, filming.fps)
    return path
