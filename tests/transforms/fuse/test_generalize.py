import pytest

from tests.support.programs import build_module, check_pass, ops_of, tensor
from tests.support.structured import apply
from tilewright.ir.dims import Symbol
from tilewright.ir.tensor import Concat, Fill, Layout, Pack, Pad, Reshape, Slice, Unpack
from tilewright.ir.types import F32
from tilewright.transforms.fuse import generalize

N = Symbol("n")
LAYOUT = Layout((1, 0), (4, 2), (1, 0))
MOVES = {
    "slice": lambda b, x: b.slice(x, [N - 1, 1], [N, 2], [-1, 3]),
    "pad": lambda b, x: b.pad(x, b.constant(7, F32), [1, 0], [N, 2]),
    "concat": lambda b, x: b.concat([x, b.fill([N, 0], b.constant(1, F32)), x], 1),
    "pack": lambda b, x: b.pack(x, LAYOUT, b.constant(7, F32)),
    "pack of a slice": lambda b, x: b.pack(b.slice(x, [0, 1], [N, 3]), LAYOUT, b.constant(7, F32)),
    "pack of rows": lambda b, x: b.pack(
        b.slice(x, [0, 1], [N, 4]), Layout((0,), (4,), (0, 1)), b.constant(7, F32)
    ),
    "large border": lambda b, x: b.pad(x, b.constant(7, F32), [50_000, 0], [1, 0]),
    "unpack": lambda b, x: b.unpack(b.pack(x, LAYOUT), LAYOUT, x.shape),
    "split axis": lambda b, x: apply(b, "negf", b.reshape(apply(b, "exp", x), [N, 2, 1, 3])),
}


@pytest.mark.parametrize("rows", [0, 5])
@pytest.mark.parametrize("name", MOVES)
def test_moves_become_generics(name, rows):
    result = check_pass(generalize, build_module([tensor(N, 6)], MOVES[name]), sizes={"n": rows})
    assert not ops_of(result, Slice | Pad | Concat | Pack | Unpack | Fill | Reshape)
