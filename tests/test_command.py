import csv
import json
import subprocess
import sys

import pytest
from PIL import Image
from toy_envs import Walk

import covey
from covey.cli import listing
from covey.cli.main import main
from covey.config.files import read_yaml

SPREAD = "mpe/simple_spread_v3"
SHORT = {"running_steps": 4000, "test_episode": 4}
WORDS = [f"{name}={value}" for name, value in SHORT.items()]


def covey_command(*words):
    try:
        main([str(word) for word in words])
    except SystemExit as stop:
        return stop.code
    return 0


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        (["--help"], 0, "train"),
        (["list", "settings"], 0, "learning_rate"),
        (["train", "iac", SPREAD, "gama=0.9"], 2, "did you mean 'gamma'"),
        (["train", "iac", "smax/2s3z", "env_args.max_step=7"], 2, "did you mean 'max_steps'"),
    ],
)
def test_help_and_settings_errors_need_no_jax_and_write_nothing(words, status, text, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "covey", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    imports = [line for line in done.stderr.splitlines() if line.startswith("import time:")]
    errors = [line for line in done.stderr.splitlines() if line not in imports]
    assert done.returncode == status
    assert text in done.stdout + "".join(errors)
    assert len(errors) == (status != 0)
    assert not [line for line in imports if line.split("|")[-1].strip() in ("jax", "jaxlib")]
    assert not list(tmp_path.iterdir())


def test_the_command_and_python_do_the_same_job(tmp_path, capsys):
    assert covey_command("train", "IAC", SPREAD, *WORDS, "--out", "one") == 0
    out, err = capsys.readouterr()
    assert "using " in err
    assert "steps/s" in err
    assert str(tmp_path / "one") in out
    other = covey.get_runner(algo="iac", env="mpe", env_id="simple_spread_v3", **SHORT).run()
    run = tmp_path / "one"
    for name in ("metrics.csv", "config.yaml"):
        assert (run / name).read_bytes() == (other.run_dir / name).read_bytes()
    with (run / "metrics.csv").open() as file:
        last = list(csv.DictReader(file))[-1]
    assert int(last["step"]) == other.steps >= 4000
    assert all(
        last[name] for name in ("actor_loss", "critic_loss", "entropy", "explained_variance")
    )
    assert read_yaml(run / "config.yaml")["running_steps"] == 4000
    assert "jax" in json.loads((run / "run.json").read_text())["versions"]
    assert Image.open(run / "curve.png").width > 500

    capsys.readouterr()
    assert covey_command("evaluate", run, "--episodes", 4, "--json") == 0
    scored = json.loads(capsys.readouterr().out)
    assert len(scored["returns"]) == 4
    assert scored["mean_return"] == pytest.approx(sum(scored["returns"]) / 4)


def test_all_but_xuances_names_work_without_its_translation(monkeypatch):
    absent = "import sys; sys.modules['covey.compat'] = None; import covey.api, covey.__main__"
    subprocess.run([sys.executable, "-c", absent, "list"], check=True)
    for name in {"covey.compat", *(name for name in sys.modules if "covey.compat" in name)}:
        monkeypatch.setitem(sys.modules, name, None)
    assert covey_command("train", "iac", SPREAD, *WORDS, "--out", "run") == 0
    assert covey.resume("run", running_steps=6000).steps >= 6000
    assert covey_command("evaluate", "run", "--episodes", 4) == covey_command("report", "run") == 0
    assert covey.get_runner(config_path="run/config.yaml").settings.running_steps == 6000
    assert covey.get_runner("ippo", Walk).settings.task == "python/toy_envs:Walk"
    with pytest.raises(ImportError):
        covey.get_runner("iac", SPREAD, dl_toolbox="torch")


def test_a_run_never_overwrites_another(tmp_path, capsys):
    runner = covey.get_runner("iac", SPREAD, **SHORT)
    first, second = runner.run().run_dir, runner.run().run_dir
    assert first != second
    before = (first / "policy.safetensors").read_bytes()
    assert covey_command("train", "iac", SPREAD, *WORDS, "seed=1", "--out", first) == 1
    assert "already in use" in capsys.readouterr().err
    assert (first / "policy.safetensors").read_bytes() == before


@pytest.mark.parametrize("algo", ["iac_q", "central_qv", "coma", "iql", "vdn", "qmix"])
def test_continuous_actions_are_refused_with_an_algorithm_that_can(algo, tmp_path, capsys):
    assert covey_command("train", algo, SPREAD, "env_args.continuous_actions=true") == 2
    assert "use iac, central_v, ippo or mappo" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_list_names_every_algorithm_and_family(capsys):
    assert covey_command("list") == 0
    words = capsys.readouterr().out.split()
    assert {"iac", "coma", "qmix", SPREAD, "smax/2s3z", "games/two_stoves"} <= set(words)


@pytest.mark.parametrize("width", [40, 80])
@pytest.mark.parametrize("what", ["algorithms", "settings"])
def test_a_narrow_terminal_splits_no_word(what, width, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert covey_command("list", what) == 0
    printed = capsys.readouterr().out
    words = {word for row in getattr(listing, what)()[1:] for cell in row for word in cell.split()}
    assert words <= set(printed.split())
    assert max(map(len, printed.splitlines())) <= width
