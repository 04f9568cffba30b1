"""The folder of compiled programs stays small, and mends itself."""

import os
import warnings

import jax
import numpy as np
import pytest
from jax._src.compilation_cache import compress_executable

from mava_ext.training import compilation


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache in `tmp_path`, in place of the one that the suite shares."""
    monkeypatch.setenv("MAVA_EXT_CACHE", str(tmp_path))
    shared = compilation._configure({"jax_compilation_cache_dir": None})
    yield compilation._QuickStart()
    compilation._configure(shared)


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_an_entry_that_was_cut_short_is_compiled_again(cache, tmp_path, share):
    def compile_once():
        with cache, warnings.catch_warnings():
            warnings.simplefilter("error")
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            assert jax.jit(lambda x: 3 * x + 1)(np.float32(2)) == 7

    compile_once()
    compile_once()
    (entry,) = tmp_path.glob("*lambda*-cache")
    cut = int(share * entry.stat().st_size)
    os.truncate(entry, cut)
    compile_once()
    assert entry.stat().st_size > cut
    compile_once()


def test_the_entries_used_last_are_kept_up_to_the_limit(cache, tmp_path, monkeypatch):
    entry = compress_executable(np.random.default_rng(0).bytes(1000))
    monkeypatch.setattr(compilation, "MOST_BYTES", 3 * len(entry))
    for written, read in enumerate([9, 1, 2, 3, 4]):
        (tmp_path / f"{written}-cache").write_bytes(entry)
        os.utime(tmp_path / f"{written}-cache", (read, written))
    (tmp_path / "notes.txt").write_text("Not the cache's own.")
    (tmp_path / "checked.json").write_text('{"cut sh')
    with cache:
        assert sorted(path.name[0] for path in tmp_path.glob("*-cache")) == ["0", "3", "4"]
    assert (tmp_path / "notes.txt").exists()
