import os
import pickle
import resource
import signal

import numpy as np
import onnx
import pytest

import tilewright
from tests.support.models import adding_onnx, ramp, run_python, shifted
from tilewright.api import request, specializing
from tilewright.runtime.cache import Cache

X = np.zeros((1, 2000), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def path(tmp_path):
    onnx.save(adding_onnx(1), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def builds(monkeypatch):
    seen, build = [], specializing.build_artifact
    monkeypatch.setattr(specializing, "build_artifact", lambda *a: seen.append(a) or build(*a))
    return seen


def added(source, **options):
    return tilewright.compile(source, **options)(X).max()


def test_a_hit_imports_no_compiler(path, folder):
    script = """
        import sys, numpy, tilewright
        assert tilewright.compile(sys.argv[1])(numpy.zeros((1, 2000))).max() == 1
        print(*sys.modules)
    """
    cold, warm = (set(run_python(script, path).split()) for _ in range(2))
    assert {"onnx", "tilewright.ir", "llvmlite.binding"} <= cold - warm
    assert folder.stat().st_mode & 0o077 == 0


def test_the_default_folder_is_the_users(monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_CACHE_DIR")
    monkeypatch.setenv("HOME", "/home/a")
    for given, found in (("/b", "/b"), ("", "/home/a/.cache"), ("relative", "/home/a/.cache")):
        monkeypatch.setenv("XDG_CACHE_HOME", given)
        assert str(Cache.from_environment().folder) == f"{found}/tilewright"


def test_the_cache_can_be_turned_off(path, folder):
    assert added(path, cache=False) == 1
    assert not folder.exists()


def test_a_changed_model_misses_even_with_the_same_size_and_time(path):
    status = path.stat()
    assert added(path) == 1
    onnx.save(adding_onnx(2), path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert added(path) == 2


def test_changed_external_data_misses(tmp_path, builds):
    path, data = tmp_path / "model.onnx", tmp_path / "weights.bin"
    onnx.save(adding_onnx(1), path, save_as_external_data=True, location=data.name)
    assert (added(path), added(path), len(builds)) == (1, 1, 1)
    data.write_bytes(np.full(2000, 5, np.float32).tobytes())
    assert added(path) == 5
    data.unlink()
    with pytest.raises(tilewright.ParseError, match=r"weights\.bin"):
        added(path)


def test_modules_and_messages_are_told_apart_by_their_weights(builds):
    for amount in (1, 2, 1):
        assert added(shifted(ramp(2000) * amount)) == 1999 * amount
        assert added(adding_onnx(amount)) == amount
    assert len(builds) == 4


def test_other_options_another_cpu_and_another_compiler_miss(path, builds, monkeypatch):
    variants = [{}, {"fast_math": True}, {"precision": "high"}, {"shapes": {"rows": 1}}]
    for options in [*variants, {"target": "aarch64"}, *variants, {"threads": 3}]:
        tilewright.compile(path, **options)
    assert len(builds) == 5
    for name in ("cpu_model", "cpu_features", "compiler_identity"):
        monkeypatch.setattr(request, name, lambda: "other")
        added(path)
    assert len(builds) == 8


def test_a_file_that_changes_during_compilation_is_not_filed(path, monkeypatch):
    build = specializing.build_artifact
    with monkeypatch.context() as patch:
        patch.setattr(
            specializing, "build_artifact", lambda *a: onnx.save(adding_onnx(2), path) or build(*a)
        )
        assert added(path) == 2
    onnx.save(adding_onnx(1), path)
    assert added(path) == 1


@pytest.mark.parametrize("harm", ["truncate", "flip", "swap", "share"])
def test_an_entry_that_cannot_be_trusted_is_replaced(path, folder, builds, harm):
    added(adding_onnx(2)), added(path)
    other, entry = (entry.path for entry in Cache(folder).entries())
    content = entry.read_bytes()
    damage = {"truncate": content[:-9], "flip": content[:-9] + b"x" * 9, "swap": other.read_bytes()}
    entry.write_bytes(damage.get(harm, content))
    entry.chmod(0o666 if harm == "share" else 0o600)
    assert (added(path), added(path), len(builds)) == (1, 1, 3)


def test_a_folder_that_cannot_be_made_only_costs_time(path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(path / "cache"))
    assert added(path) == 1


def test_a_full_disk_leaves_nothing_behind(path, folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        assert added(path) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(folder.iterdir())


def test_what_a_killed_writer_leaves_is_ignored_and_later_removed(path, folder):
    script = """
        import os, sys, tilewright
        if not os.fork():
            os.replace = os.rename = lambda *_: os.kill(os.getpid(), 9)
            tilewright.compile(sys.argv[1])
        print(os.wait()[1])
    """
    assert int(run_python(script, path)) == signal.SIGKILL
    (partial,) = folder.iterdir()
    os.utime(partial, (0, 0))
    assert added(path) == 1
    assert [entry.suffix for entry in folder.iterdir()] == [".twm"]


def test_eight_processes_fill_it_at_once(path, folder):
    script = """
        import os, sys, numpy, tilewright.api.specializing, tilewright.frontends.onnx
        for _ in range(8):
            if not os.fork():
                models = [tilewright.compile(sys.argv[1]) for _ in range(3)]
                os._exit(sum(int(model(numpy.zeros((1, 2000))).max()) for model in models))
        print(*(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(8)))
    """
    assert run_python(script, path).split() == ["3"] * 8
    assert len(list(folder.iterdir())) == 1


def test_the_least_recently_used_entry_makes_way(folder, builds, monkeypatch):
    added(adding_onnx(1)), added(adding_onnx(2))
    entries = Cache(folder).entries()
    for entry in entries:
        os.utime(entry.path, (0, 0))
    monkeypatch.setenv("TILEWRIGHT_CACHE_LIMIT", str(entries[0].size * 5 // 2))
    for amount in (1, 3, 1, 3):
        added(adding_onnx(amount))
    assert (len(builds), len(Cache(folder).entries())) == (3, 2)


def test_clearing_spares_other_files_and_models_in_use(path, folder):
    added(path)
    model = tilewright.compile(path)
    model.save(folder / "mine.twm")
    (folder / f"tilewright-{'0' * 32}.twm").symlink_to(path)
    (folder / f"tilewright-{'1' * 32}.twm").write_text("notes")
    assert len(Cache(folder).clear()) == 1
    assert len(list(folder.iterdir())) == 3
    for survivor in (
        model,
        pickle.loads(pickle.dumps(model)),
        tilewright.load(folder / "mine.twm"),
    ):
        assert survivor(X).max() == 1


def test_an_edit_anywhere_in_the_package_makes_another_compiler(tmp_path, monkeypatch):
    monkeypatch.setattr(tilewright, "__file__", str(tmp_path / "__init__.py"))
    (tmp_path / "a/b").mkdir(parents=True)
    digests = set()
    for name, last in (("a/b/c.py", "0"), ("a/b/c.py", "1"), ("a/d.ll", "0"), ("a/d.ll", "0")):
        (tmp_path / name).write_text(" " * 200_000 + last)
        digests.add(request._package_digest.__wrapped__())
    assert len(digests) == 3
