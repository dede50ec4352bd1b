import pytest

from tests.support.contractions import einsum
from tests.support.programs import build_module, ops_of, tensor
from tests.support.structured import apply, reduce
from tilewright.codegen.stages import find_nests
from tilewright.ir.dims import Symbol
from tilewright.ir.kernel import Kernel
from tilewright.ir.maps import LOOPS
from tilewright.ir.types import I8, I32
from tilewright.transforms.fuse import form_kernels, generalize

N = Symbol("n")


def only_stage(types, body):
    (kernel,) = ops_of(form_kernels(generalize(build_module(types, body)), None), Kernel)
    (stage,) = find_nests(kernel).stages
    return stage


@pytest.mark.parametrize(
    ("body", "extents"),
    [
        (lambda b, x: apply(b, "exp", x), [N * 15]),
        (lambda b, x: reduce(b, "addf", x, [3]), [N * 3, 5]),
        (lambda b, x: reduce(b, "addf", x, [1, 2, 3]), [N, 15]),
        (lambda b, x: b.transpose(x, [3, 0, 1, 2]), [5, N * 3]),
        (lambda b, x: b.slice(x, [0] * 4, [N, 1, 2, 4]), [N, 2, 4]),
    ],
)
def test_loops_that_walk_through_memory_as_one_are_merged(body, extents):
    assert [axis.extent for axis in only_stage([tensor(N, 1, 3, 5)], body).axes] == extents


@pytest.mark.parametrize(("name", "extents"), [("addf", [15]), ("subf", [3, 5])])
def test_merging_keeps_the_order_of_a_reduction_that_has_one(name, extents):
    def body(b, x):
        start = b.fill([], b.constant(0, x.element))
        return b.generic(
            [(x, LOOPS[1::-1])], [(start, ())], lambda b, x, out: b.arith(name, out, x)
        )

    assert [axis.extent for axis in only_stage([tensor(5, 3)], body).axes] == extents


@pytest.mark.parametrize(("spec", "size", "word"), [("nk", 8, 4), ("nk", 6, 1), ("kn", 8, 1)])
def test_bytes_are_read_as_words_only_along_whole_contiguous_words(spec, size, word):
    types = [tensor(size, size, element=I8)] * 2
    stage = only_stage(types, lambda b, x, y: einsum(b, f"mk,{spec}->mn", x, y, element=I32))
    assert stage.word == word
