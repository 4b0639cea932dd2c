"""What a release stored must open, whole, in every later one.

If one of these fails, do not remake the fixture: raise the format version and convert on loading.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from small_runs import KINDS, last_state, snapshot
from stored_behaviour import behaviour

import covey
from covey.core.formats import FORMAT_VERSION
from covey.storage.folder import RunFolder
from covey.storage.metrics import read_metrics
from covey.storage.migrations import settings_from_1

FIXTURES = Path(__file__).parents[1] / "fixtures"
each_format = pytest.mark.parametrize(
    "folder", [FIXTURES / f"format_{n + 1}" for n in range(FORMAT_VERSION)], ids=lambda p: p.name
)


@each_format
def test_stored_policies_behave_as_they_did(folder):
    expected = json.loads((folder / "behaviour.json").read_text())
    assert expected.keys() > KINDS.keys()
    for name, numbers in expected.items():
        np.testing.assert_allclose(behaviour(folder / name), numbers, atol=1e-4, err_msg=name)


@each_format
@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_run_is_evaluated_and_resumed_with_all_it_held(folder, kind, tmp_path):
    run = shutil.copytree(folder / kind, tmp_path / kind)
    rows, state, settings = read_metrics(run), last_state(run), RunFolder(run).stored_settings()
    assert len(covey.evaluate(run, episodes=5, best=True).returns) == 5
    # Ending the run where it stands loads the checkpoint and writes it back.
    covey.resume(run, running_steps=int(rows["step"][-1]))
    kept = {array.tobytes() for array in last_state(run).values()}
    held = [name for name in state if name != "rows" and ".cursor." not in name]
    for name in [name for name in held if name.endswith("scaling.variance")]:
        # Format 1 kept moments, and divided by this. Only the count, which moved them, is gone.
        state[name] = np.sqrt(state[name] + np.float32(0.1))
        held.remove(name.replace("variance", "count"))
    # The running sums of metrics are stored by name, in any order.
    sums = [np.sort(each["common.metrics"], axis=None) for each in (state, last_state(run))]
    np.testing.assert_array_equal(*(each[each != 0] for each in sums))
    held.remove("common.metrics")
    assert not [name for name in held if state[name].tobytes() not in kept]
    result = covey.resume(run, running_steps=settings["running_steps"])
    assert result.steps >= settings["running_steps"]
    assert result.settings.effective() | settings == result.settings.effective()
    assert result.metrics["updates"][-1] > rows["updates"][-1]
    for name, column in rows.items():
        np.testing.assert_array_equal(result.metrics[name][: len(column)], column)


@pytest.mark.parametrize(("stored", "meant"), [(16_384, 100_000), (20_000, 20_000)])
def test_format_1s_shrunken_default_buffer_is_restored_and_a_chosen_one_kept(stored, meant):
    sizes = {"parallels": 64, "horizon_size": 32, "sequence_length": 1, "running_steps": 1000}
    assert settings_from_1(sizes | {"buffer_size": stored})["buffer_size"] == meant


def test_the_fixtures_hold_no_path():
    for path, data in snapshot(FIXTURES).items():
        if "format_" in str(path.relative_to(FIXTURES)):
            assert not [top for top in (b"/tmp", b"/home", b"/work", b"/Users") if top in data]
