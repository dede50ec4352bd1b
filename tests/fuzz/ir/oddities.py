"""Steps for the forms of generic that frontends seldom write, but that MLIR allows."""

from dataclasses import replace

from tests.fuzz.drafting import SMALL, need
from tests.fuzz.ir.draft import MAX_ELEMENTS, Item
from tilewright.ir import dims
from tilewright.ir.builder import build_block
from tilewright.ir.clone import clone_block
from tilewright.ir.control import While
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS, compose, identity, invert, projection
from tilewright.ir.tensor import Generic
from tilewright.ir.types import F32, I32, INDEX


def _summable(d):
    x = d.tamed(d.pick(lambda item: item.shape and item.element in (F32, I32)), 64)
    return x, "addf" if x.element is F32 else "addi", identity(len(x.shape))


def with_shuffled_loops(rng, b, op):
    """A rule that reorders some generics' loops. Reductions keep their order among themselves."""
    if not isinstance(op, Generic) or rng.random() > 0.3:
        return None
    order = rng.sample(range(len(op.extents)), len(op.extents))
    in_turn = iter(sorted(op.reductions))
    order = [next(in_turn) if loop in op.reductions else loop for loop in order]
    loops = projection(invert(order))
    shuffled = replace(
        op,
        extents=tuple(op.extents[loop] for loop in order),
        reductions=frozenset(new for new, old in enumerate(order) if old in op.reductions),
        maps=tuple(indices and compose(indices, loops) for indices in op.maps),
        body=clone_block(op.body, {}, dict(zip(LOOPS, loops, strict=False))),
    )
    return b.append(shuffled)


def two_results(d):
    """One of them is transposed, and both start from tensors that the body reads."""
    x, add, loops = _summable(d)
    kept = loops[: d.rng.choice([len(loops), len(loops) - 1])]
    maps = kept, tuple(d.rng.sample(kept, len(kept)))
    starts = [d.tamed(d.operand([x.shape[LOOPS.index(i)] for i in m], x.element)) for m in maps]
    largest = "maximumf" if x.element is F32 else "maxsi"
    results = d.b.generic(
        [(x.value, loops)],
        [(start.value, indices) for start, indices in zip(starts, maps, strict=True)],
        lambda b, value, total, best: (b.arith(add, total, value), b.arith(largest, value, best)),
    )
    return [Item(result, x.peak * d.most(x.shape[-1]) + SMALL) for result in results]


def spread(d):
    """Writes at a stride or with overlap, as a transposed convolution does."""
    x, add, (*outer, last) = _summable(d)
    stride, taps = d.rng.randint(1, 3), d.rng.randint(1, 3)
    shape = (*x.shape[:-1], x.shape[-1] * stride + taps)
    need(d.most(x.shape[-1]) <= 300)
    start = d.tamed(d.operand(shape, x.element))
    (value,) = d.b.generic(
        [(x.value, (*outer, last))],
        [(start.value, (*outer, last * stride + LOOPS[len(shape)]))],
        lambda b, value, out: b.arith(add, out, value),
        (*x.shape, taps),
    )
    return [Item(value, x.peak * taps + SMALL)]


def computed_indices(d):
    """Reads at indices that are reversed, repeated, shifted or wrapped, maybe out of range."""
    x = d.pick(lambda item: item.shape)
    shape, indices = [], []
    for loop, size in zip(LOOPS, x.shape, strict=False):
        choices = [(size, loop)] * 3 + [
            (size, size - 1 - loop),
            (2 * size, loop // 2),
            (size + 2, loop - 1),
            (size, (loop + 1) % dims.maximum(size, 1)),
            (size, LOOPS[0]),
        ]
        extent, index = d.rng.choice(choices)
        shape.append(extent)
        indices.append(index)
    need(d.most(*shape) <= MAX_ELEMENTS)

    def body(b, table):
        return b.extract(table, indices, d.scalar(x.element, b) if d.chance(0.5) else None)

    return [Item(d.b.compute(shape, [(x.value, None)], body)[0], max(x.peak, SMALL))]


def control_in_body(d):
    """A branch and a loop that differ from point to point, and a scalar operand."""
    x, add, loops = _summable(d)
    table = d.tamed(d.operand((3,), x.element)).value
    scalar = d.b.extract(table, [1])

    def body(b, value, step, terms):
        count = b.convert(b.arith("andi", b.convert(value, I32), 3), INDEX)
        if d.chance(0.3):
            types = [INDEX, x.element]
            before = build_block(types, lambda b, n, v: (b.compare("sgt", n, 0), n, v))
            after = build_block(
                types, lambda b, n, v: (b.arith("subi", n, 1), b.arith(add, v, step))
            )
            return b.emit(While, [count, value], types, before, after)[1]
        if d.chance(0.4):
            odd = b.compare("eq", count, 1)
            return b.branch(odd, lambda b: b.arith(add, value, step), lambda _: step)
        upper = b.bind(count, Symbol("steps", 0, 3)) if d.chance(0.5) else loops[-1] % 4
        return b.loop(0, upper, [value], lambda b, at, v: b.arith(add, v, b.extract(terms, [at])))

    (value,) = d.b.compute(x.shape, [(x.value, loops), (scalar, ()), (table, None)], body)
    return [Item(value, x.peak + 3 * SMALL)]
