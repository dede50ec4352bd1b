import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright
from tests.support.commands import PAIR, command, succeed, write_layers, write_onnx
from tilewright.pipeline import PHASES

INPUTS = ("--input", "1x2xf32=1 2", "--input", "1x2xf32=10")
PRINTED = "1x2xf32=[11 12]\n1xi64=1\n"
PROGRAM = (sys.executable, "-m", "tilewright")


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_onnx("pair.onnx", PAIR)


def test_compile_then_run():
    succeed("compile", "pair.onnx")
    assert succeed("run", "pair.twm", *INPUTS) == PRINTED


@pytest.mark.parametrize("shape", ["x=3x2", "n=3"])
def test_fixed_shapes(shape):
    succeed("compile", "pair.onnx", "-o", "fixed.twm", "--shape", shape)
    assert [spec.shape for spec in tilewright.load("fixed.twm").inputs] == [(3, 2), (3, 2)]


@pytest.mark.parametrize("phase", PHASES)
def test_each_phase_compiles_on(phase):
    succeed("compile", "pair.onnx", "--compile-to", phase, "-o", "phase.mlir")
    assert succeed("run", "phase.mlir", *INPUTS) == PRINTED


def test_text_outputs():
    assert "@tilewright_run" in succeed("compile", "pair.onnx", "--emit", "llvm")
    succeed("compile", "pair.onnx", "--target", "aarch64", "-o", "pair.s")
    assert "fadd" in Path("pair.s").read_text()


def test_ir_is_printed_even_with_a_warm_cache():
    succeed("compile", "pair.onnx")
    status, _, err = command(
        "compile", "pair.onnx", "--print-ir-after-all", "--disable-pass", "cse"
    )
    assert status == 0
    assert "IR after vectorize" in err
    assert "IR after cse" not in err


@pytest.mark.parametrize(
    ("arguments", "status", "reason"),
    [
        ("compile missing.onnx", 1, "cannot read missing.onnx"),
        ("compile pair.onnx -o pair.onnx", 1, "it is the model"),
        ("compile pair.onnx -o nowhere/out.twm", 1, "no folder"),
        ("compile pair.onnx --shape q=3", 1, "'q'"),
        ("compile pair.onnx --shape x", 2, "NAME=1x128"),
        ("compile pair.onnx --target z80", 2, "aarch64"),
        ("compile pair.onnx --compile-to nothing", 2, "simplify"),
        ("compile pair.onnx --disable-pass vectorize", 2, "split-reduction"),
        ("run pair.onnx --threads 0", 2, "--threads"),
        ("run", 2, "MODEL"),
        ("frobnicate", 2, "frobnicate"),
    ],
)
def test_refusals(arguments, status, reason):
    outcome = command(*arguments.split())
    assert outcome.status == status
    assert reason in outcome.err


def test_a_refusal_keeps_the_old_output_and_shows_names_as_text():
    graph = "g (float[2] x) => (float[2] y) { y = made.up.Thing(x) }"
    write_onnx("odd.onnx", graph, ["[red]\x1b[2J"])
    Path("out.twm").write_text("old")
    status, _, err = command("compile", "odd.onnx", "-o", "out.twm")
    assert status == 1
    assert "Thing" in err
    assert "\x1b" not in err
    assert Path("out.twm").read_text() == "old"
    assert sorted(os.listdir()) == ["odd.onnx", "out.twm", "pair.onnx"]


def test_bench_makes_up_the_inputs_that_are_missing():
    text = succeed("bench", "pair.onnx", "--input", "y=7x2xf32=1", "--json", "--seconds", "0")
    report = json.loads(text)
    assert report["inputs"] == {"x": "7x2xf32", "y": "7x2xf32"}
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p90_ms"]


def test_bench_reports_errors_against_the_default_and_a_peer():
    write_layers("layers.onnx")
    arguments = ("bench", "layers.onnx", "--against", "onnxruntime", "--seconds", "0")
    against = json.loads(succeed(*arguments, "--precision", "high", "--json"))["against"]
    assert against.keys() == {"default", "onnxruntime"}
    assert all(peer["error"] < 2e-3 for peer in against.values())
    assert "× over onnxruntime" in succeed(*arguments)


def test_cache_commands_leave_other_files(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", os.getcwd())
    succeed("compile", "pair.onnx")
    assert "1 entry" in succeed("cache", "info")
    assert "removed 1 entry" in succeed("cache", "clear")
    assert "0 entries" in succeed("cache", "info")
    assert sorted(os.listdir()) == ["pair.onnx", "pair.twm"]


def test_a_terminal_shows_progress():
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    arguments = [*PROGRAM, "compile", "pair.onnx"]
    with subprocess.Popen(arguments, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):
            while True:
                shown += os.read(screen, 4096)
    os.close(screen)
    assert process.returncode == 0
    assert b"Compiling pair.onnx" in shown


def test_a_full_output_is_one_line():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*PROGRAM, "cache", "info"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert done.stderr.decode().splitlines() == ["error: [Errno 28] No space left on device"]
