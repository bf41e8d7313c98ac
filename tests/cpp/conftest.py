import os

import pytest

from tests.support import ROOT, write


@pytest.fixture(autouse=True)
def _default_compiler(monkeypatch):
    """The tests choose compilers through PATH."""
    monkeypatch.delenv("CXX", raising=False)


@pytest.fixture(scope="session")
def without_torch(tmp_path_factory):
    """Variables for a child in which tvm-ffi finds no torch, and so imports in a tenth of the time."""
    folder = tmp_path_factory.mktemp("without-torch")
    write(folder / "torch.py", "raise ImportError('torch is hidden')")
    return {"PYTHONPATH": f"{folder}:{os.environ.get('PYTHONPATH') or ROOT}:{ROOT}"}
