import json
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
from random_policies import (
    CAMERAS,
    CONTINUOUS,
    MIXED,
    MIXED_ACTIONS,
    PLAIN,
    SEVERAL,
    VECTORS,
    random_steps,
    save_random_policy,
    team,
)

import covey
from covey.algorithms.registry import ALGORITHMS
from covey.cli.main import main
from covey.core.encoding import decode_mask
from covey.core.spaces import Box, Discrete, MultiDiscrete, to_gymnasium
from covey.deploy.exporting import model_files
from covey.envs.registry import make_task
from covey.storage.files import load_arrays

EXAMPLE = Path(__file__).parents[2] / "examples" / "deploy_onnx.py"
RECURRENT = {"use_rnn": True, "use_last_action": True, "use_obsnorm": True}
MESSAGES = {"coordination": "message", "message_bits": 3}
SIGNAL = {"coordination": "signal", "signal_size": 4}
WIDE_ACTIONS = team(VECTORS, (Box((2, 2), -3, 3, "float64"), Box((3,), -9, 9, "int64")))
SEVERAL_ACTIONS = [agent.action_space for agent in SEVERAL.agents]
CASES = {
    **{algo: (PLAIN, {"algo": algo}, None) for algo in ALGORITHMS if ALGORITHMS[algo].built_in},
    "greedy actor": (PLAIN, {"activation": "elu", "use_layer_norm": True}, True),
    "sampling Q": (PLAIN, {"algo": "iql", "activation": "leaky_relu"}, False),
    "fingerprint": (PLAIN, {"algo": "iql", "fingerprint": True, **RECURRENT}, None),
    "unshared": (PLAIN, {"use_parameter_sharing": False, "activation": "tanh", **RECURRENT}, None),
    "no masks": (PLAIN, {"use_actions_mask": False, "activation": "sigmoid"}, None),
    "images": (CAMERAS, RECURRENT, None),
    "images and more": (MIXED, {}, None),
    "continuous": (CONTINUOUS, RECURRENT, None),
    "continuous and greedy": (WIDE_ACTIONS, {}, True),
    "squashed": (WIDE_ACTIONS, {"algo": "masac", **RECURRENT}, None),
    "squashed and sampled": (WIDE_ACTIONS, {"algo": "isac"}, False),
    "deterministic": (WIDE_ACTIONS, {"algo": "matd3"}, None),
    "multi-discrete": (SEVERAL, RECURRENT, None),
    "mixed actions": (MIXED_ACTIONS, RECURRENT, None),
    "many actions": (team(VECTORS, (Discrete(40), Discrete(33, start=-5))), {}, None),
    "signal": (PLAIN, SIGNAL, None),
    "message": (PLAIN, MESSAGES | RECURRENT, None),
    "greedy message": (CONTINUOUS, MESSAGES, True),
}


@pytest.fixture(scope="module")
def onnx_agent():
    pytest.importorskip("onnxruntime")
    return runpy.run_path(str(EXAMPLE))["OnnxAgent"]


def close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def probabilities(agent, spec, *arguments):
    padded = agent.action_probabilities(*arguments)
    real = len(decode_mask(spec, agent.index, spec.action_slots[agent.index]))
    return padded[spec.action_slots[agent.index]][:real]


@pytest.mark.parametrize("case", CASES)
def test_exported_agents_match_over_whole_episodes(case, tmp_path, onnx_agent):
    spec, settings, greedy = CASES[case]
    path = save_random_policy(tmp_path / "policy.safetensors", spec, **settings)
    folder = covey.export(path, tmp_path / "out", greedy=greedy)
    loaded = covey.load_policy(path, greedy=greedy)
    ours = {name: loaded.agent(name) for name in spec.names}
    exported = {name: onnx_agent(folder, name) for name in spec.names}
    taken = set()
    for seed in range(2):
        for agent in (*ours.values(), *exported.values()):
            agent.reset(seed)
        for step, (seen, masks) in enumerate(random_steps(spec, 25, seed)):
            said = None
            if "message_bits" in settings:
                said = {name: agent.send(seen[name]) for name, agent in ours.items()}
                for name, agent in exported.items():
                    close(agent.send(seen[name]), said[name])
                    if not loaded.greedy:
                        chances = ours[name].message_probabilities(seen[name])
                        close(agent.outputs["message_probabilities"], chances)
            for name, agent in exported.items():
                arguments = (seen[name], masks[name], said)
                action = agent.act(*arguments)
                if "probabilities" in agent.outputs and not loaded.greedy:
                    signal = ours[name]._signal(step)
                    expected = probabilities(ours[name], spec, *arguments, signal)
                    close(agent.outputs["probabilities"], expected)
                jax.tree.map(close, action, ours[name].act(*arguments))
                close(agent.outputs.get("next_memory", np.zeros(0)), ours[name]._memory)
                taken.add((name, str(action)))
    assert len(taken) > 4


@pytest.mark.parametrize(
    "space",
    [
        Box((2,), -0.1, 0.1, "float64"),
        Box((2,), (0.7, -1e30), (1e30, -0.7), "float64"),
        Box((2,), -(2**24) - 3, 2**24 + 3, "int64"),
        Box((2,), 0, 2**40, "int64"),
        Box((2,), -3, 3, "int8"),
    ],
    ids=str,
)
def test_box_actions_stay_within_their_bounds(space, tmp_path, onnx_agent):
    path = save_random_policy(tmp_path / "p.safetensors", team(VECTORS[:1], [space], ["a"]))
    agent = onnx_agent(covey.export(path, tmp_path / "out"), "a")
    agent.reset(0)
    assert to_gymnasium(space).contains(agent.act(np.zeros(7)))
    for push in (-1e6, 1e6):
        inputs = agent.inputs | {"noise": np.full(2, push, np.float32)}
        [action] = agent.session.run(["action"], inputs)
        assert to_gymnasium(space).contains(action.astype(space.dtype))
        assert (np.sign(push) * (action - agent.outputs["action"].astype(float)) >= 0).all()


@pytest.mark.parametrize(
    "space",
    [
        MultiDiscrete((Discrete(3), Discrete(2)), (2,), "int8"),
        Box((2,), (0.1, -np.inf), (0.1, np.inf), "float64"),
    ],
    ids=str,
)
def test_the_example_gives_actions_that_32_bits_cannot(space, tmp_path, onnx_agent):
    path = save_random_policy(tmp_path / "p.safetensors", team(VECTORS[:1], [space], ["a"]))
    agent = onnx_agent(covey.export(path, tmp_path / "out"), "a")
    agent.reset(0)
    assert to_gymnasium(space).contains(agent.act(np.zeros(7)))


def test_a_model_reports_inputs_that_it_cannot_act_on(tmp_path, onnx_agent):
    spec = team([agent.observation_space for agent in MIXED.agents], SEVERAL_ACTIONS)
    path = save_random_policy(tmp_path / "p.safetensors", spec, **SIGNAL, **RECURRENT)
    folder = covey.export(path, tmp_path / "out")
    seen = next(random_steps(spec, 1, 0))[0]
    agents = {name: onnx_agent(folder, name) for name in spec.names}
    for name, agent in agents.items():
        agent.reset(0)
        agent.act(seen[name])

    def valid(name, port, place, value):
        inputs = {key: each.copy() for key, each in agents[name].inputs.items()}
        inputs[port].reshape(-1)[place] = value
        return agents[name].session.run(["valid"], inputs)[0]

    for wild in (np.nan, np.inf, -np.inf):
        assert not valid("left", "observation_2", 3, wild)
        assert not valid("right", "observation_0", 79, wild)
        assert not valid("left", "memory", 0, wild)
    assert valid("left", "observation_2", 3, 1e9)
    gears = [gear for gear in range(7) if valid("left", "observation_1", 0, gear)]
    assert gears == [2, 3, 4]
    assert [signal for signal in range(-1, 6) if valid("left", "signal", 0, signal)] == [0, 1, 2, 3]
    assert valid("left", "action_mask", [0, 1, 2, 4], False)
    assert not valid("left", "action_mask", [4, 5], False)
    assert not valid("right", "action_mask", [0, 1], False)

    memory = agents["left"].inputs["memory"].copy()
    with pytest.raises(ValueError, match="left cannot act: an input is NaN"):
        agents["left"].act(seen["left"] | {"position": np.full(7, np.nan)})
    close(agents["left"].inputs["memory"], memory)


def test_a_model_holds_its_own_agents_weights_and_no_others(tmp_path):
    path = save_random_policy(tmp_path / "p.safetensors", PLAIN, use_parameter_sharing=False)
    main(["export", str(path), "--out", str(tmp_path / "out")])
    assert {file.name for file in (tmp_path / "out").iterdir()} == {
        *("left.onnx", "right.onnx", "policy.json")
    }
    model = onnx.load(tmp_path / "out" / "right.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {each.key: each.value for each in model.metadata_props}["format_version"] == "1"
    held = np.concatenate([onnx.numpy_helper.to_array(x).ravel() for x in model.graph.initializer])
    weights = [x for name, x in load_arrays(path, "policy")[0].items() if "weights" in name]
    left, right = np.hstack([x.reshape(2, -1) for x in weights])
    assert np.isin(right, held).all()
    assert not np.isin(left, held).any()


def test_the_description_states_each_input(tmp_path):
    path = save_random_policy(tmp_path / "p.safetensors", PLAIN, **SIGNAL, **RECURRENT)
    about = json.loads((covey.export(path, tmp_path) / "policy.json").read_text())
    assert (about["format_version"], about["signal"]["size"], about["message"]) == (1, 4, None)
    right = about["agents"]["right"]
    assert {name: port["shape"] for name, port in right["inputs"].items()} == {
        **{"observation": [2, 2], "action_mask": [3], "memory": [6]},
        **{"last_action": [], "signal": [], "noise": []},
    }
    assert right["inputs"]["last_action"]["initial"] == -1
    assert right["action_space"] == {
        "kind": "discrete",
        "dtype": "int64",
        "sizes": [3],
        "starts": [1],
    }
    assert right["outputs"] == {
        "action": {"shape": [], "dtype": "int32"},
        "next_last_action": {"shape": [], "dtype": "int32"},
        "next_memory": {"shape": [6], "dtype": "float32"},
        "probabilities": {"shape": [3], "dtype": "float32"},
        "valid": {"shape": [], "dtype": "bool"},
    }


def test_any_names_give_safe_and_different_files(tmp_path):
    names = ["../up", "a/b", "a b", "Bot", "bot", "nul", "", "é" * 300, "0-_up", "agent_0"]
    files = model_files(names)
    assert len({file.lower() for file in files}) == len(names)
    assert all(file.isascii() and len(file) < 80 and "/" not in file for file in files)
    assert (files[5], files[-1]) == ("5-nul.onnx", "agent_0.onnx")
    spec = team(VECTORS, [Discrete(2)] * 2, names[:2])
    folder = covey.export(save_random_policy(tmp_path / "p.safetensors", spec), tmp_path / "out")
    assert sorted(file.name for file in folder.iterdir()) == [*files[:2], "policy.json"]


def test_agents_whose_keys_are_numbers_are_exported_under_their_text(tmp_path, onnx_agent):
    numbered = (replace(each, name=str(key), key=key) for key, each in enumerate(PLAIN.agents))
    spec = replace(PLAIN, agents=tuple(numbered))
    path = save_random_policy(tmp_path / "p.safetensors", spec, **MESSAGES)
    folder, loaded = covey.export(path, tmp_path / "out"), covey.load_policy(path)
    assert list(json.loads((folder / "policy.json").read_text())["agents"]) == ["0", "1"]
    agents = {key: onnx_agent(folder, key) for key in (0, 1)}
    for each in (loaded, *agents.values()):
        each.reset(3)
    for named, _ in random_steps(spec, 10, 0):
        seen = {key: named[str(key)] for key in agents}
        said = {key: agent.send(seen[key]) for key, agent in agents.items()}
        actions = {key: agent.act(seen[key], None, said) for key, agent in agents.items()}
        assert actions == loaded.act(seen)


def test_nothing_is_overwritten(tmp_path):
    path = save_random_policy(tmp_path / "p.safetensors", PLAIN)
    (tmp_path / "right.onnx").write_text("mine")
    with pytest.raises(covey.RunError, match=r"right\.onnx already exists"):
        covey.export(path, tmp_path)
    assert (tmp_path / "right.onnx").read_text() == "mine"
    assert not (tmp_path / "left.onnx").exists()


def test_writing_a_model_needs_no_runtime(tmp_path):
    path = save_random_policy(tmp_path / "p.safetensors", PLAIN)
    script = (
        "import sys; sys.modules['onnxruntime'] = None; import covey; covey.export(*sys.argv[1:])"
    )
    subprocess.run([sys.executable, "-c", script, path, tmp_path], check=True)
    onnx.checker.check_model(tmp_path / "left.onnx", full_check=True)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(covey.SettingsError, match=r"install .\.\[export\]"):
        covey.export(tmp_path, tmp_path)


@pytest.mark.usefixtures("onnx_agent")
@pytest.mark.slow
def test_the_example_scores_the_same_without_covey_or_jax(tmp_path):
    from mpe2 import simple_spread_v4

    spec = make_task("mpe/simple_spread_v3").spec
    path = save_random_policy(tmp_path / "p.safetensors", spec, use_rnn=True, **MESSAGES)
    covey.export(path, tmp_path / "out")
    for name in ("covey", "jax"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    command = [sys.executable, EXAMPLE, tmp_path / "out", "--episodes", "3", "--json"]
    printed = subprocess.check_output(command, env={"PYTHONPATH": str(tmp_path)}, text=True)
    loaded, env, returns = covey.load_policy(path), simple_spread_v4.parallel_env(), np.zeros(3)
    for episode in range(3):
        seen, _ = env.reset(seed=episode)
        loaded.reset(episode)
        while env.agents:
            seen, rewards, *_ = env.step(loaded.act(seen))
            returns[episode] += np.mean(list(rewards.values()))
    close(json.loads(printed.splitlines()[-1])["returns"], returns)
