"""`make` finds a suitable Python on machines that are set up in many ways."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
FAKE = """#!{real} -S
import sys, sysconfig
sysconfig.get_config_var("Py_GIL_DISABLED")
sys.version_info, sys.executable = {version}, __file__
exec(sys.argv[2])
"""
# As pyenv's: it fails in a folder whose .python-version names a version that is not installed.
SHIM = '#!/bin/sh\n[ -e .python-version ] && exit 127\nexec "{target}" "$@"\n'


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def python(path, minor):
    return program(path, FAKE.format(real=os.path.realpath(sys.executable), version=(3, minor)))


def find(home, *given):
    (home / "tools").mkdir(exist_ok=True)
    for tool in ("cat", "dirname", "grep", "tr"):
        if not (home / "tools" / tool).exists():
            (home / "tools" / tool).symlink_to(shutil.which(tool))
    environment = {"HOME": str(home), "PATH": f"{home}/my bin:{home}/tools"}
    command = [ROOT / "scripts" / "find-python", *given]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_the_wanted_version_wins_even_behind_a_version_manager(tmp_path):
    python(tmp_path / "my bin" / "python3", 15)
    hidden = python(tmp_path / ".pyenv" / "versions" / "3.14.2" / "bin" / "python3.14", 14)
    assert find(tmp_path).stdout == f"{hidden}\n"


def test_a_newer_one_serves_through_a_shim_that_lacks_the_wanted_one(tmp_path):
    newer = python(tmp_path / "elsewhere" / "python3", 15)
    program(tmp_path / "my bin" / "python3", SHIM.format(target=newer))
    assert find(tmp_path).stdout == f"{newer}\n"


def test_a_newer_one_is_found_beside_an_older_default(tmp_path):
    python(tmp_path / "my bin" / "python3", 11)
    newer = python(tmp_path / "my bin" / "python3.15", 15)
    assert find(tmp_path).stdout == find(tmp_path, "python3.15").stdout == f"{newer}\n"


@pytest.mark.parametrize("given", [(), ("python3",)])
def test_with_only_an_older_one_a_line_says_what_to_install(tmp_path, given):
    python(tmp_path / "my bin" / "python3", 13)
    done = find(tmp_path, *given)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("Covey needs Python 3.14 or newer")
    assert done.stderr.count("\n") == 1
