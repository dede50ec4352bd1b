import io

import numpy as np
import pytest
from llvmlite import binding

import tilewright
from tests.support.mlir import PROGRAMS, evaluate, through_iree
from tests.support.programs import assert_close
from tilewright.cli.main import main
from tilewright.passes import PASSES
from tilewright.pipeline import PHASES

WEIGHTS = np.random.default_rng(0).standard_normal((40, 40)).astype(np.float32)
LAYER = f"""func.func @layer(%x: X) -> X {{
  %w = arith.constant dense<"0x{WEIGHTS.tobytes().hex()}"> : tensor<40x40xf32>
  %0 = linalg.matmul ins(%x, %w : X, tensor<40x40xf32>) outs(%x : X) -> X
  %1 = linalg.softmax dimension(1) ins(%0 : X) outs(%x : X) -> X
  return %1 : X
}}
""".replace("X", "tensor<?x40xf32>")
X = np.random.default_rng(1).standard_normal((7, 40)).astype(np.float32) / 8


@pytest.fixture
def command(capsys, monkeypatch):
    def run(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code or 0, *capsys.readouterr()

    return run


def test_opt_reads_stdin_and_keeps_the_weights(command):
    status, out, err = command("opt", "-", "--passes", "split-reduction{matmul=4},cse", stdin=LAYER)
    assert (status, err) == (0, "")
    assert_close(evaluate(through_iree(out), X), evaluate(LAYER, X))
    assert len(command("opt", "-", "--elide-weights", stdin=LAYER)[1]) < WEIGHTS.nbytes


def test_tiling_reductions_twice_changes_nothing(command):
    once = command("opt", "-", "-p", "tile-reduction", stdin=PROGRAMS["two_reductions"])[1]
    assert "scf.for" in once
    assert command("opt", "-", "-p", "tile-reduction", stdin=once)[1] == once


def test_remarks_go_to_stderr(command):
    _, _, err = command("opt", "-", "-p", "split-reduction", "--remarks", stdin=LAYER)
    assert err.startswith("<stdin>:3:8: remark: ")


def test_each_part_of_a_split_file_stands_alone(command):
    text = f"// A comment\n// -----\n{LAYER}// -----\nnonsense\n// -----\n{LAYER}"
    status, out, err = command("opt", "-", "--split-input-file", stdin=text)
    assert status == 1
    assert [part.count("func.func") for part in out.split("// -----")] == [0, 1, 0, 1]
    assert "<stdin>:10:1: expected an operation" in err


def test_a_failure_leaves_the_output_file_whole(command, tmp_path):
    path = tmp_path / "out.mlir"
    assert command("opt", "-", "-o", path, stdin=LAYER)[0] == 0
    assert command("opt", "-", "-o", path, stdin="nonsense")[0] == 1
    assert "@layer" in path.read_text()


def test_list_and_wrong_usage(command):
    out = command("opt", "--list")[1]
    assert all(name in out for name in PASSES)
    assert "vector-size=8 tile-1d=32 tile-2d=4,4" in out
    status, _, err = command("opt", "-", "--passes", "nothing")
    assert status == 2
    assert "split-reduction" in err
    assert command("opt")[0] == 2


HLO = """func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.clamp %a, %a, %a : tensor<4xf32>
  return %0 : tensor<4xf32>
}"""


@pytest.mark.parametrize(("name", "text"), [("linalg", LAYER), ("hlo", HLO)], ids=["linalg", "hlo"])
def test_whole_pipelines_print_llvm_and_each_step(command, name, text):
    status, out, err = command(
        "opt", "-", "-p", f"{name}-to-llvm", "--print-ir-after-all", stdin=text
    )
    assert status == 0
    binding.parse_assembly(out).verify()
    assert "IR after vectorize" in err


@pytest.mark.parametrize("phase", PHASES)
def test_compilation_resumes_after_each_phase(command, tmp_path, phase):
    source, stopped = tmp_path / "layer.mlir", tmp_path / "stopped.mlir"
    source.write_text(LAYER)
    assert command("compile", source, "--compile-to", phase, "-o", stopped)[0] == 0
    found, expected = (tilewright.compile(path, cache=False).run([X]) for path in (stopped, source))
    assert_close(found, expected, 0, 0)
