import functools
import shutil

import pytest
from small_runs import train


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """A finished run of the given kind, to be read and never changed."""
    return functools.cache(lambda kind: train(kind, tmp_path_factory.mktemp(kind)).run_dir)


@pytest.fixture
def run(unbroken, tmp_path):
    """A finished replay run of this test's own."""
    return shutil.copytree(unbroken("replay"), tmp_path / "run")
