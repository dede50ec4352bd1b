"""A schedule that was changed by hand is either refused or compiled to the same results."""

import random
import re

import pytest

import tilewright
from tests.support.kernels import V3
from tests.support.mlir import evaluate, inputs_for
from tests.support.programs import assert_close
from tests.support.schedules import random_decisions
from tilewright.codegen.legality import check_kernels
from tilewright.errors import Error, InputError
from tilewright.mlir import parse, print_module
from tilewright.pipeline import Options, lower

SOURCES = {
    "softmax of a product": """
        %0 = linalg.matmul ins(%a, %b : T, T) outs(%a : T) -> T
        %r = linalg.softmax dimension(1) ins(%0 : T) outs(%0 : T) -> T""",
    "alternating sum": """
        %row = tensor.extract_slice %b[0, 0] [1, 19] [1, 1] : T to tensor<19xf32>
        %0 = linalg.reduce ins(%a : T) outs(%row : tensor<19xf32>) dimensions = [1]
          (%x: f32, %y: f32) { %z = arith.subf %x, %y : f32  linalg.yield %z : f32 }
        %r = linalg.broadcast ins(%0 : tensor<19xf32>) outs(%a : T) dimensions = [1]""",
}
_NUMBERS = re.compile(r"tilewright\.(?:shared|schedule) = .*")


def program(name):
    text = f"func.func @main(%a: T, %b: T) -> T {{ {SOURCES[name]}\nreturn %r : T }}"
    return parse(text.replace("T", "tensor<19x19xf32>"))


def scheduled(name):
    return print_module(lower(program(name), Options(V3), stop="schedule"), weights=True)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("softmax of a product", r"order = \[\d", "order = [7", "stage 0: order must list"),
        ("softmax of a product", r"lanes = \d+", "lanes = 3", "power of two"),
        ("softmax of a product", r"unroll = \[\d+", "unroll = [0", "must be positive"),
        ("softmax of a product", r"unroll = \[\d+", "unroll = [99999", "at most 1024"),
        ("softmax of a product", r"workgroup = \[\d+", "workgroup = [0", "a tile must be"),
        ("softmax of a product", r"grid = \[", "grid = [5, ", "grid must order"),
        ("softmax of a product", r"tilewright\.schedule", "note", "has no schedule"),
        ("softmax of a product", r"shared = \[\[\d", "shared = [[2", "can share its loops"),
        ("alternating sum", r"order = ", "block = 4, order = ", "need an associative"),
        ("softmax of a product", r"shared = \[\[0", "shared = [[1", "outside its own"),
    ],
)
def test_an_illegal_schedule_is_refused_with_the_reason(name, old, new, message):
    text, changes = re.subn(old, new, scheduled(name), count=1)
    assert changes
    with pytest.raises(InputError, match=f"illegal schedule: .*{message}"):
        tilewright.compile(parse(text), cache=False)


@pytest.mark.parametrize("name", SOURCES)
def test_drawn_schedules_are_legal(name):
    for seed in range(10):
        with random_decisions(seed):
            check_kernels(lower(program(name), Options(V3), stop="schedule"))


def edited(rng, text):
    """The text with one number of a schedule changed, or with one more field."""
    line = rng.choice(list(_NUMBERS.finditer(text)))
    if rng.random() < 0.4:
        field = rng.choice("parts block depth panel prefetch staged vector epilogue".split())
        value = "true" if field == "epilogue" else rng.randrange(4)
        spot, new = rng.choice(list(re.finditer("(?=order =)", line[0]))), f"{field} = {value}, "
    else:
        spot, new = rng.choice(list(re.finditer(r"\d+", line[0]))), str(rng.randrange(-1, 5))
    return text[: line.start() + spot.start()] + new + text[line.start() + spot.end() :]


@pytest.mark.parametrize("name", SOURCES)
def test_an_edit_that_is_accepted_keeps_the_results(name, edits=16):
    rng, text, accepted = random.Random(name), scheduled(name), 0
    inputs = inputs_for(program(name))
    expected = evaluate(program(name), *inputs)
    for _ in range(edits):
        try:
            check_kernels(module := parse(edited(rng, text)))
        except Error:
            continue
        assert_close(tilewright.compile(module, cache=False).run(inputs), expected)
        accepted += 1
    assert 0 < accepted < edits
