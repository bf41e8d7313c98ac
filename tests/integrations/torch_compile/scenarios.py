"""Runs below `artifactdb run`. Each scenario acts out several containers in this one process, to save importing torch.

Nearly all graphs are one product of matrices, which needs no kernel. It prints each scenario's traceback, or null.
"""

import contextlib
import json
import os
import pickle
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

import jobs
import pytest
import torch
from torch._inductor import config, remote_cache
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime import autotune_cache
from torch._inductor.utils import fresh_cache

import artifactdb
from artifactdb import FrozenMissError, StaleEntryError, toolchains
from artifactdb.integrations.kit import lookups
from artifactdb.integrations.torch_compile import graph_entries
from tests.support import sql

SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


@contextlib.contextmanager
def container(mode="normal", folder=None):
    """Gives the list of the graphs that are compiled in it. With a `folder`, torch keeps its files from before."""
    os.environ["ARTIFACTDB_MODE"] = mode
    lookups.open_store.cache_clear()
    torch._dynamo.reset()
    jobs.compiled_graphs.clear()
    try:
        with fresh_cache(), mock.patch.dict(os.environ, {"TORCHINDUCTOR_CACHE_DIR": folder} if folder else {}):
            yield jobs.compiled_graphs
    finally:
        lookups.open_store("torch-compile").close()


def square(x):
    return x @ x


def check(function=square, size=4, dtype=torch.float32, **options):
    x = torch.randn(size, size, dtype=dtype)
    jobs.assert_close(torch.compile(function, dynamic=False, options=options)(x), function(x))


def compiles(mode="normal", folder=None, **arguments):
    with container(mode, folder) as graphs:
        check(**arguments)
        return len(graphs)


def rows(statement):
    return [row[0] for row in sql(os.environ["ARTIFACTDB_PATH"], statement)]


def stored_graphs():
    return rows("SELECT id FROM artifacts WHERE name LIKE '% graph'")


@scenario
def a_frozen_miss_names_what_differs():
    assert (compiles(), compiles("frozen")) == (1, 0)
    for arguments, difference in [
        ({"size": 8}, r"inputs\[0\].shape is '\(8, 8\)' \(was '\(4, 4\)'\)"),
        ({"dtype": torch.float64}, r"inputs\[0\].dtype is 'float64' \(was 'float32'\)"),
        ({"epilogue_fusion": False}, r"torch_config.epilogue_fusion is unset \(was 'True'\)"),
        ({"function": lambda x: x @ x @ x}, r": code is '\w+' \(was '\w+'\)"),
    ]:
        with pytest.raises(FrozenMissError, match=difference) as caught:
            compiles("frozen", **arguments)
        assert "artifactdb warm" not in str(caught.value)
        assert not jobs.compiled_graphs
    assert type(pickle.loads(pickle.dumps(caught.value))) is FrozenMissError
    with mock.patch("torch.__version__", "9.0"), pytest.raises(FrozenMissError, match=r"torch is '9\.0'"):
        compiles("frozen")


@scenario
def a_missing_backward_graph_raises_from_the_backward_pass():
    x = torch.randn(4, 4, requires_grad=True)
    with container():
        torch.compile(square)(x)
    with container("frozen"):
        loss = torch.compile(square)(x).sum()
        with pytest.raises(FrozenMissError, match="backward graph"):
            loss.backward()


@scenario
def a_graph_that_torch_declines_is_explained():
    compiles()
    with config.patch(post_grad_custom_post_pass=lambda graph: None):
        assert (compiles(), compiles()) == (1, 1)
        with pytest.raises(FrozenMissError, match=r"torch declines it: .*pass.*'read-only'"):
            compiles("frozen")
    explained = rows("SELECT text FROM misses WHERE reason = 'declined'")
    assert any(text.startswith("A graph is not cached, because torch declines it: Unsupported") for text in explained)


@scenario
def a_store_that_was_frozen_before_this_integration_compiles_with_one_warning():
    with artifactdb.Store(sources=()) as store:
        store.put("another library's kernel", b"code")
    folder = tempfile.mkdtemp()
    with mock.patch.dict(os.environ, ARTIFACTDB_LAYERS="", ARTIFACTDB_STRICT="0"):
        with pytest.warns(artifactdb.ArtifactDBWarning) as warnings:
            assert (compiles("frozen", folder), compiles("frozen", folder), compiles("frozen", size=8)) == (1, 0, 1)
        assert len([each for each in warnings if each.category is artifactdb.ArtifactDBWarning]) == 1
    assert not stored_graphs()


@scenario
def a_graph_for_another_cpu_or_number_of_threads_is_a_miss():
    folder = tempfile.mkdtemp()
    compiles(folder=folder)
    with mock.patch.object(toolchains, "cpu_features", lambda: "fewer"):
        with pytest.raises(FrozenMissError, match=r"machine.cpu is '\w+ fewer'"):
            compiles("frozen")
        assert compiles(folder=folder) == 1
    with mock.patch("torch.get_num_threads", lambda: 64), pytest.raises(FrozenMissError, match="threads is 64"):
        compiles("frozen")


@scenario
def torchs_switches_turn_the_store_off():
    compiles()
    with config.patch(fx_graph_cache=False):
        assert (compiles("frozen"), compiles(size=8)) == (1, 1)
    with torch.compiler.config.patch(force_disable_caches=True):
        assert (compiles("frozen"), compiles(size=8)) == (1, 1)
    assert compiles("off") == 1
    assert len(stored_graphs()) == 1


@scenario
def a_users_remote_cache_is_still_filled_and_asked():
    values = {}

    class Backend(remote_cache.RemoteCacheBackend):
        _get, _put = values.get, values.__setitem__

    compiles(size=8)
    theirs = mock.patch.object(remote_cache.RemoteFxGraphCache, "backend_override_cls", Backend)
    with theirs, config.patch(fx_graph_remote_cache=True):
        assert (compiles(), len(values)) == (1, 1)
        sql(os.environ["ARTIFACTDB_PATH"], "DELETE FROM artifacts WHERE id = ?", stored_graphs()[-1])
        assert (compiles("frozen"), compiles()) == (0, 0)


@scenario
def a_programs_own_mega_cache_still_works():
    compiles()
    with container() as graphs, torch.compiler._cache.CacheArtifactManager.with_fresh_cache():
        check()
        saved, _ = torch.compiler.save_cache_artifacts()
        assert not graphs
    os.environ["ARTIFACTDB_PATH"] += ".other"
    with container("frozen") as graphs:
        torch.compiler.load_cache_artifacts(saved)
        check()
        assert not graphs


@scenario
def check_finds_code_that_torchs_key_does_not_cover():
    assert (compiles(), compiles("check")) == (1, 1)
    own = GraphLowering.codegen

    def codegen(self):
        wrapper, kernels = own(self)
        wrapper.value += "\nedited = True\n"
        return wrapper, kernels

    with mock.patch.object(GraphLowering, "codegen", codegen), pytest.raises(StaleEntryError, match="edited = True"):
        compiles("check")


@scenario
def an_edited_formula_of_a_custom_operator_is_a_miss():
    @torch.library.custom_op("scenarios::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x + x

    double.register_fake(torch.empty_like)
    for formula, factor in [(lambda _, gradient: gradient, 1), (lambda _, gradient: double(gradient), 2)]:
        double.register_autograd(formula)
        x = torch.ones(4, requires_grad=True)
        with container():
            torch.compile(lambda x: double(x))(x).backward(torch.ones(4))
        assert x.grad.tolist() == [factor] * 4


@scenario
def a_torch_that_has_changed_costs_a_compile_and_a_warning():
    changed = mock.patch.object(graph_entries, "pack", side_effect=AttributeError("_triton_bundle"))
    with changed, mock.patch.dict(os.environ, ARTIFACTDB_STRICT="0"), pytest.warns(match="differs from the tested"):
        assert compiles() == 1
    assert (compiles(), compiles()) == (1, 0)


@scenario
def a_graph_that_cannot_be_unpickled_is_compiled_again():
    compiles()
    unreadable = mock.patch.object(graph_entries, "pickle", wraps=pickle, **{"loads.side_effect": KeyError})
    with unreadable, mock.patch.dict(os.environ, ARTIFACTDB_STRICT="0"), pytest.warns(artifactdb.ArtifactDBWarning):
        assert compiles() == 1
    assert (compiles("frozen"), len(stored_graphs())) == (0, 1)


@scenario
def the_end_of_a_descent_is_still_marked_when_it_comes_from_a_worker():
    best = {"XBLOCK": 8, "num_warps": 2, "num_stages": 1, "configs_hash": "same", "found_by_coordesc": True}
    found = autotune_cache._load_cached_autotuning(best, "same", [], {"coordinate_descent_tuning": True})
    with container():
        assert pickle.loads(pickle.dumps(found)).found_by_coordesc
        assert not hasattr(pickle.loads(pickle.dumps(autotune_cache.Config({}))), "found_by_coordesc")


if __name__ == "__main__":
    jobs.count_graphs()
    results = {}
    for name in sys.argv[1:] or SCENARIOS:
        results[name] = None
        with mock.patch.dict(os.environ, ARTIFACTDB_PATH=str(Path.home() / f"{name}.db")):
            try:
                with torch.compiler.config.patch(cache_key_tag=name):
                    SCENARIOS[name]()
            except (Exception, pytest.fail.Exception):
                results[name] = traceback.format_exc()
    print(json.dumps(results))
