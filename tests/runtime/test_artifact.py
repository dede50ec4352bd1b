import json
import os
import platform
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xxhash

import tilewright
from tests.support.models import ramp, run_python, shifted
from tilewright import ArtifactError
from tilewright.runtime import artifact
from tilewright.runtime.artifact import decode, write_artifact

WEIGHTS = ramp(1100)


@pytest.fixture(scope="module")
def model():
    return tilewright.compile(shifted(WEIGHTS))


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "modèle 1.twm")
    return tmp_path / "modèle 1.twm"


def check(model, rows=3):
    x = ramp(rows, 1100)
    np.testing.assert_array_equal(model(x), x + WEIGHTS)


def test_a_loaded_model_outlives_its_file_and_can_replace_it(model, path):
    loaded = tilewright.load(path, threads=1)
    assert (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs)
    loaded.save(path)
    check(tilewright.compile(path))
    path.unlink()
    check(loaded)


def test_the_first_version_of_the_format_still_opens():
    model = tilewright.load(
        Path(__file__).with_name(f"version1-{platform.machine()}.twm"), threads=2
    )
    check(model, rows=1000)
    with pytest.raises(tilewright.InputError, match=r"\[rows, 1100\]"):
        model(ramp(1, 2))


def test_loading_imports_no_compiler(path):
    script = """
        import sys, numpy, tilewright
        tilewright.load(sys.argv[1])(numpy.zeros((1, 1100)))
        print(*sys.modules)
    """
    modules = set(run_python(script, path).split())
    assert modules.isdisjoint({"onnx", "tilewright.ir", "llvmlite.binding", "ml_dtypes"})


def test_any_changed_or_missing_byte_is_noticed(path):
    content, rng = path.read_bytes(), np.random.default_rng(0)
    for at in [*range(64), *rng.integers(len(content), size=100), len(content) - 1]:
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ArtifactError, match="modèle"):
                tilewright.load(path)


def test_a_header_with_wrong_values_is_refused_or_harmless(model, monkeypatch):
    good = json.loads(json.dumps(artifact._header(model.artifact)))
    values = [None, -1, 2**70, 1.5, "x", [], {}, [None], [-1], [[1]], [{}], {"a": 1}]
    headers = [*values, *({**good, key: value} for key in good for value in values)]
    port = good["inputs"][0]
    headers += [{**good, "inputs": [{**port, key: value}]} for key in port for value in values]
    refused = 0
    for header in headers:
        monkeypatch.setattr(artifact, "_header", lambda _, header=header: header)
        try:
            decode(b"".join(model.artifact.encode()))
        except ArtifactError:
            refused += 1
    assert refused > 0.8 * len(headers)


def test_a_mutated_header_with_a_right_checksum_is_loaded_or_refused(path):
    content, rng = path.read_bytes(), np.random.default_rng(0)
    end, refused = content.index(b'"runtime"') + 100, 0
    places = [*range(32, end), *range(content.index(b'"inputs"'), content.index(b"\x7fELF"))]
    for _ in range(500):
        mutant = bytearray(content)
        mutant[rng.choice(places)] = rng.choice(list(b'\0\xff"\\[]{},:-.e09'))
        mutant[16:32] = xxhash.xxh3_128_digest(mutant[32:])
        try:
            tilewright.Model(decode(bytes(mutant))).link()
        except ArtifactError:
            refused += 1
    assert 0 < refused < 500


def test_a_later_version_is_named(path):
    content = path.read_bytes()
    path.write_bytes(content[:8] + b"\x02" + content[9:])
    with pytest.raises(ArtifactError, match="format version 2"):
        tilewright.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": ("avx9000",)}, "this CPU lacks avx9000"),
        ({"machine": "riscv64"}, "compiled for riscv64"),
        ({"code": b"no object"}, "cannot be linked"),
    ],
)
def test_code_that_cannot_run_here_is_refused(model, path, change, message):
    write_artifact(replace(model.artifact, **change), path)
    with pytest.raises(ArtifactError, match=message):
        tilewright.load(path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(model, path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(ArtifactError, match="No space"):
        model.save(path)
    assert list(path.parent.iterdir()) == [path]
    check(tilewright.load(path))


def test_missing_files_and_folders_are_named(model, tmp_path):
    with pytest.raises(ArtifactError, match=r"cannot write .*absent"):
        model.save(tmp_path / "absent" / "model.twm")
    for path in (tmp_path / "absent.twm", tmp_path):
        with pytest.raises(ArtifactError, match="cannot read"):
            tilewright.load(path)
