import os
import shutil

import pytest
from repository import EXAMPLES

# The tests' matrices are tiny, and idle BLAS threads spin on cores that the other test worker needs.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def beside_examples(tmp_path, monkeypatch):
    """Work in an empty folder with a copy of `examples`, as the manual's reader does."""
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
