"""The examples in docs/transforms.md print what the page says, and keep their results."""

import re
from pathlib import Path

import pytest

from tests.support.programs import assert_close, check_pass, ops_of, random_inputs
from tilewright.ir.interpreter import interpret
from tilewright.ir.tensor import Generic
from tilewright.mlir import parse, print_module
from tilewright.passes import run_passes

PAGE = (Path(__file__).parents[2] / "docs" / "transforms.md").read_text()
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL)


def examples():
    source = None
    for language, text in BLOCKS:
        if language == "mlir":
            source = text
        elif language == "console":
            command, *lines = text.splitlines()
            passes = command.split('"')[1]
            yield pytest.param(source, passes, lines, id=passes)


@pytest.mark.parametrize(("source", "passes", "lines"), list(examples()))
def test_an_example_prints_its_lines_in_order(source, passes, lines):
    result = check_pass(lambda m: run_passes(m, passes), parse(source, "input.mlir"), atol=1e-4)
    printed = iter(print_module(result).splitlines())
    for line in lines:
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
        assert any(re.search(pattern, candidate) for candidate in printed), line


def test_the_python_example_runs():
    code, text = (next(t for kind, t in BLOCKS if kind == name) for name in ("python", "mlir"))
    names = {"text": text}
    exec(code, names)
    inputs = random_inputs(names["module"])
    assert len(ops_of(names["module"], Generic)) == 2
    assert_close(names["model"].run(inputs), interpret(parse(text, "input.mlir"), inputs))
