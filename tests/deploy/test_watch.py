import sys

import av
import numpy as np
import pytest
from outside_packages import mpe2_task
from PIL import Image, ImageSequence
from random_policies import save_random_policy
from toy_envs import Cameras, Walk

import covey
from covey.cli.main import main
from covey.envs.registry import make_task

TASK, OPTIONS = "mpe/simple_spread_v3", {"N": 2, "max_cycles": 7}


@pytest.fixture
def run(tmp_path):
    spec = make_task(TASK, OPTIONS).spec
    return save_random_policy(tmp_path / "policy.safetensors", spec, env_args=OPTIONS).parent


def frames(path):
    with Image.open(path) as gif:
        return [
            (np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(gif)
        ]


def test_a_gif_has_each_step_of_each_episode(run, capsys):
    main(["watch", str(run), "--episodes", "2"])
    assert str(run / "watch.gif") in capsys.readouterr().out
    pictures, durations = zip(*frames(run / "watch.gif"), strict=True)
    assert durations == (*[100] * 7, 600) * 2
    assert len({picture.tobytes() for picture in pictures}) == 16


def test_the_seed_chooses_the_episode(run):
    films = [covey.watch(run, run / "new" / "a.gif", seed=s).read_bytes() for s in (0, 0, 1)]
    assert films[0] == films[1] != films[2]


def test_a_video_shows_what_the_gif_does(run):
    with av.open(str(covey.watch(run, run / "a.mp4", fps=4))) as video:
        decoded = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    pictures = [picture.astype(int) for picture, _ in frames(covey.watch(run, run / "a.gif"))]
    assert len(decoded) == 8 + 2
    for step in (0, 7):
        errors = [np.abs(picture - decoded[step]).mean() for picture in pictures]
        assert np.argmin(errors) == step


def test_the_original_package_is_filmed_with_no_display(run):
    mpe2_task("simple_spread_v4")
    path = covey.watch(run, task="pettingzoo/mpe2.simple_spread_v4", env_args=OPTIONS)
    assert sum(duration for _, duration in frames(path)) == 1300
    assert frames(path)[0][0].std() > 0


def test_a_picture_with_an_odd_side_makes_a_video(tmp_path):
    team = covey.Team(dict.fromkeys(["agent_0", "agent_1"], "random"))
    with av.open(str(covey.watch(team, tmp_path / "a.mp4", task=Cameras))) as video:
        assert next(video.decode(video=0)).to_ndarray(format="rgb24").shape == (8, 10, 3)


def test_what_cannot_be_filmed_leaves_the_old_file(run, monkeypatch):
    (run / "a.gif").write_text("old")
    with pytest.raises(covey.TaskError, match="render"):
        covey.watch(covey.Team(dict.fromkeys("ab", "random")), run / "a.gif", task=Walk)
    monkeypatch.setattr("covey.deploy.watching.MOST_GIF_PIXELS", 10**6)
    with pytest.raises(covey.SettingsError, match=r"at most \d frames"):
        covey.watch(run, run / "a.gif")
    with pytest.raises(covey.SettingsError, match=r"\.gif or \.mp4"):
        covey.watch(run, run / "a.avi")
    with pytest.raises(covey.SettingsError, match="episodes"):
        covey.watch(run, run / "a.gif", episodes=0)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(covey.SettingsError, match=r"install .\.\[video\]"):
        covey.watch(run, run / "a.mp4")
    assert (run / "a.gif").read_text() == "old"
    assert len(list(run.iterdir())) == 2
