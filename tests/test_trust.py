"""A received file never makes Covey import or call code. A user's own runs need no extra step."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from random_policies import save_random_policy
from toy_envs import Walk

import covey
from covey.cli.main import main
from covey.config import trust
from covey.config.files import dump_yaml
from covey.envs.registry import make_task
from covey.storage.policy_file import Origin, read_policy, save_policy

TASK = "python/hello:note"
TINY = {"running_steps": 24, "parallels": 2, "horizon_size": 3, "test_episode": 2}
TINY |= {"verbose": False, "env_workers": 0}
TINY["step_cost"] = 1e-5  # a measured one would differ between two runs
HELLO = """
from pathlib import Path
from toy_envs import Walk

Path("imported").touch()

def note(text="plain", limit=5):
    Path(f"called_{text}").touch()
    return Walk(limit)
"""


def traces():
    """What the module has done since this was last called."""
    for name in ("hello", "hello.inner"):
        sys.modules.pop(name, None)
    found = {path.name for path in (*Path().glob("imported"), *Path().glob("called_*"))}
    for name in found:
        os.unlink(name)
    return found


@pytest.fixture
def become(tmp_path, monkeypatch):
    """Go on as the user of that name, in a folder that holds hello.py."""

    def change(user):
        for name in ("XDG_STATE_HOME", "HOME"):
            monkeypatch.setenv(name, str(tmp_path / user))
        monkeypatch.setattr(trust, "_allowed_here", set())
        traces()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("hello.py").write_text(HELLO)
    change("author")
    yield change
    traces()


@pytest.fixture
def received(become):
    covey.get_runner("iac", TASK, out="run", env_args={"text": "hi", "limit": 3}, **TINY).run()
    become("reader")
    return "run"


def planted(task, env_args):
    path = save_random_policy(Path("policy.safetensors"), make_task(Walk, env_workers=0).spec)
    save_policy(path, read_policy(path)[0], Origin("iac", task, env_args, "mean", 0, 0))
    return path


def refusal(capsys, *words):
    with pytest.raises(SystemExit, match="2"):
        main(list(words))
    assert not traces()
    return capsys.readouterr().err


@pytest.mark.parametrize("command", ["evaluate", "watch", "resume"])
@pytest.mark.parametrize("naming", [[], ["--task", TASK]])
def test_a_received_run_shows_its_code_and_runs_none(command, naming, received, capsys):
    message = refusal(capsys, command, received, *naming)
    assert f"module: hello ({Path('hello.py').resolve()})" in message
    assert '"text": "hi"' in message
    assert "--trust" in message


@pytest.mark.parametrize("command", ["evaluate", "resume"])
def test_what_the_refusal_says_to_type_works(command, received, become, capsys):
    typed = refusal(capsys, command, received).rpartition("yourself: ")[2]
    main([command, received, *shlex.split(typed)])
    assert traces() == {"imported", "called_hi"}
    become("another")
    main([command, received, "--trust"])
    become("another")
    assert covey.evaluate(received, episodes=1).lengths.tolist() == [3]


def test_an_own_run_needs_nothing_wherever_it_is_and_holds_nothing_of_its_owner(received, become):
    covey.get_runner("iac", TASK, out="twin", env_args={"text": "hi", "limit": 3}, **TINY).run()
    for name in ("config.yaml", "policy.safetensors"):
        assert Path("run", name).read_bytes() == Path("twin", name).read_bytes()
    become("author")
    moved = shutil.move(received, "elsewhere")
    assert covey.evaluate(moved, episodes=1).lengths.tolist() == [3]
    assert covey.resume(moved, running_steps=40).steps >= 40
    assert covey.get_runner(config_path="elsewhere/config.yaml").settings.task == TASK


def test_trust_covers_neither_other_options_nor_another_module_of_that_name(become, monkeypatch):
    covey.evaluate(policy := planted(TASK, {}).absolute(), episodes=1, trust=True)
    Path("gift").mkdir()
    monkeypatch.chdir("gift")
    with pytest.raises(covey.SettingsError, match="--trust"):
        covey.evaluate(planted(TASK, {"limit": 2}))
    Path("hello.py").write_text(HELLO)
    sys.path.remove(str(policy.parent))
    traces()
    with pytest.raises(covey.SettingsError, match=r"gift.hello\.py"):
        covey.evaluate(policy)
    assert not traces()


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("python/hello.inner:note", {}),
        ("pettingzoo/hello.inner", {}),
        ("gymnasium/hello:Note-v0", {}),
        ("gymnasium/CartPole-v1", {}),
        ("pettingzoo/hello:notes/note-v0", {}),
        ("pettingzoo/sisl/pursuit-v4", {}),
        ("jaxmarl/anything", {}),
        ("mine/default", {"env_class": "python/hello.inner:note"}),
    ],
)
def test_no_way_of_naming_code_imports_even_a_parent_package(task, options, become):
    Path("hello").mkdir()
    shutil.copy("hello.py", "hello/inner.py")
    shutil.move("hello.py", "hello/__init__.py")
    with pytest.raises(covey.SettingsError, match="--trust"):
        covey.evaluate(planted(task, options))
    assert not traces()


def test_a_named_task_gets_a_files_numbers_and_never_its_class(become, capsys):
    task = "python/toy_envs:Walk"
    policy = planted(task, {"env_class": TASK, "limit": 3})
    assert covey.evaluate(policy, task, episodes=1).lengths.tolist() == [3]
    assert '{"limit": 3}' in capsys.readouterr().err
    assert not traces()


def test_the_refusal_is_inert_text(become):
    with pytest.raises(covey.SettingsError) as caught:
        covey.evaluate(planted("python/a\x1b[2K\n:b", {"\r\u202e": "$(x)\x9b"}))
    lines = str(caught.value).split("\n")
    assert len(lines) == 6
    assert all(line.isprintable() for line in lines)


@pytest.mark.parametrize(
    ("config", "task"),
    [
        ({"task": TASK}, None),
        ({"task": TASK, "env_name": "mine"}, None),
        ({"env_name": "python", "env_id": "hello:note"}, None),
        ({"env_args": {"env_class": TASK}}, "python/toy_envs:Walk"),
        ({"env_args.env_class": TASK}, "mine/default"),
        ({"env_class": TASK, "env_name": "registered"}, None),
        ({"format_version": 1, "task": TASK, "env_args": {"text": "hi"}}, TASK),
    ],
)
def test_a_config_file_chooses_no_code(config, task, become, monkeypatch):
    monkeypatch.setitem(covey.REGISTRY_ENV, "registered", lambda config: Walk())
    Path("given.yaml").write_text(dump_yaml(config))
    with pytest.raises(covey.SettingsError, match=r"(?s)hello.*--trust"):
        covey.get_runner("iac", task, config_path="given.yaml", **TINY).run()
    assert not traces()


def test_a_config_gives_options_to_a_named_task_or_names_one_with_trust(become):
    Path("given.yaml").write_text(dump_yaml({"task": TASK, "env_args": {"text": "hi"}}))
    for arguments in ({"env": TASK}, {"trust": True}):
        covey.get_runner("iac", config_path="given.yaml", **arguments, **TINY).run()
        assert traces() == {"imported", "called_hi"}
        become("another")


def test_a_class_that_clashes_with_the_named_task_is_refused_even_with_trust(become, capsys):
    Path("given.yaml").write_text(dump_yaml({"env_args": {"env_class": TASK}}))
    words = "train", "iac", "python/toy_envs:Walk", "--config", "given.yaml", "--trust"
    assert "remove that option" in refusal(capsys, *words)


def test_testing_or_starting_from_a_received_run_calls_nothing_of_its_choosing(received):
    with pytest.raises(covey.SettingsError, match="--trust"):
        covey.get_runner("iac", TASK, **TINY).run("test", model_path=received)
    covey.get_runner("iac", Walk, init_from=received, **TINY).run()
    assert not traces()


def test_resuming_with_ones_own_class_lends_no_trust_to_the_stored_one(become):
    covey.get_runner("iac", TASK, out="run", **TINY).run()
    become("reader")
    covey.resume("run", env=Walk)
    with pytest.raises(covey.SettingsError, match="--trust"):
        covey.evaluate("run")
    assert not traces()


def test_a_home_that_cannot_be_written_does_not_stop_training(become):
    Path("author").write_text("a file, where a folder is needed")
    run = covey.get_runner("iac", TASK, **TINY).run().run_dir
    assert covey.evaluate(run, episodes=1).lengths.tolist() == [5]


@pytest.mark.slow
def test_the_runs_of_a_study_are_the_users_own(become):
    plan = {"algorithms": "iac", "tasks": TASK, "seeds": 1, "settings": TINY}
    Path("study.yaml").write_text(dump_yaml(plan))
    main(["study", "study.yaml", "--out", "study", "--workers", "1"])
    become("author")
    (policy,) = Path("study").rglob("policy.safetensors")
    assert covey.evaluate(policy, episodes=1).lengths.tolist() == [5]


def test_a_teacher_that_only_a_received_config_names_is_not_imported(become, capsys):
    Path("given.yaml").write_text(dump_yaml({"init_from": "hello:note"}))
    message = refusal(capsys, "train", "iac", "python/toy_envs:Walk", "--config", "given.yaml")
    assert "init_from: hello:note" in message
    assert "--trust" in message
