"""Steps that move, order or choose elements. Each takes a `Draft` and returns new items."""

from tests.fuzz.drafting import SMALL, need
from tests.fuzz.ir.draft import MAX_ELEMENTS, Item
from tests.support.structured import apply
from tilewright.ir import dims
from tilewright.ir.builder import build_block
from tilewright.ir.control import While
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import projection
from tilewright.ir.tensor import Layout, Scan, Scatter, Sort, TopK
from tilewright.ir.types import F32, I1, I32, I64, INDEX, TensorType


def _tensor(d, accept=lambda item: True):
    x = d.pick(lambda item: item.shape and accept(item))
    return x, d.rng.randrange(len(x.shape))


def _resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def transpose(d):
    x, _ = _tensor(d)
    return [Item(d.b.transpose(x.value, d.rng.sample(range(len(x.shape)), len(x.shape))), x.peak)]


def broadcast(d):
    x = d.pick(lambda item: len(item.shape) < 4)
    axis = d.rng.randint(0, len(x.shape))
    shape = (*x.shape[:axis], d.size(), *x.shape[axis:])
    need(d.most(*shape) <= MAX_ELEMENTS)
    indices = projection(loop for loop in range(len(shape)) if loop != axis)
    return [Item(d.b.compute(shape, [(x.value, indices)], lambda _, v: v)[0], x.peak)]


def reshape(d):
    x, _ = _tensor(d)
    shape = list(x.shape)
    for _ in range(d.rng.randint(1, 2)):
        axis, factor = d.rng.randrange(len(shape)), d.rng.choice([1, 2, 2, 3, 4, 8])
        rest = dims.divide_exactly(shape[axis], factor)
        if rest is not None and len(shape) < 5 and d.chance(0.7):
            shape[axis : axis + 1] = d.rng.sample([rest, factor], 2)
        else:
            shape[axis : axis + 2] = [dims.product(shape[axis : axis + 2])]
    return [Item(d.b.reshape(x.value, shape), x.peak)]


def _window(d, shape):
    """Offsets, sizes and strides within `shape`."""
    axes = []
    for size in shape:
        skip = d.rng.choice([0, 0, 0, 1, 2, size // 2])
        stride = d.rng.choice([1, 1, 1, 1, 2, 3, -1])
        count = dims.ceildiv(dims.maximum(size - skip, 0), abs(stride))
        count = dims.minimum(count, d.rng.choice([1, 5])) if d.chance(0.15) else count
        axes.append((skip if stride > 0 else size - 1 - skip, count, stride))
    return zip(*axes, strict=True)


def slice_(d):
    x, _ = _tensor(d)
    return [Item(d.b.slice(x.value, *_window(d, x.shape)), x.peak)]


def insert(d):
    x, _ = _tensor(d)
    offsets, sizes, strides = _window(d, x.shape)
    y = d.operand(sizes, x.element)
    return [Item(d.b.insert(y.value, x.value, offsets, strides), max(x.peak, y.peak))]


def pad(d):
    x, _ = _tensor(d)
    low, high = ([d.rng.choice([0, 0, 1, 3]) for _ in x.shape] for _ in "lh")
    value = d.b.pad(x.value, d.scalar(x.element), low, high)
    need(d.most(*value.shape) <= MAX_ELEMENTS)
    return [Item(value, max(x.peak, SMALL))]


def concat(d):
    x, axis = _tensor(d)
    sizes = [d.rng.choice([x.shape[axis], d.size()]) for _ in range(d.rng.randint(1, 2))]
    parts = [x, *(d.operand(_resized(x.shape, axis, size), x.element) for size in sizes)]
    d.rng.shuffle(parts)
    value = d.b.concat([part.value for part in parts], axis)
    need(d.most(*value.shape) <= MAX_ELEMENTS)
    return [Item(value, max(part.peak for part in parts))]


def tiled(d):
    x, _ = _tensor(d, lambda item: len(item.shape) <= 3)
    rank = len(x.shape)
    axes = tuple(d.rng.sample(range(rank), d.rng.randint(1, min(rank, 2))))
    tiles = tuple(d.rng.choice([1, 2, 3, 4, 8, 16]) for _ in axes)
    layout = Layout(axes, tiles, tuple(d.rng.sample(range(rank), rank)))
    value = d.b.pack(x.value, layout, d.scalar(x.element))
    need(d.most(*value.shape) <= MAX_ELEMENTS)
    if d.chance(0.6):
        value = d.map(lambda b, v: b.arith("absf" if x.element.is_float else "absi", v), value)
        value = d.b.unpack(value, layout, x.shape)
    return [Item(value, max(x.peak, SMALL))]


def order(d):
    """Top-k or a sort. NaN comes first, so that the order is total."""
    x, axis = _tensor(d)
    predicate = ("o" if x.element.is_float else d.rng.choice("su")) + d.rng.choice(["gt", "lt"])

    def before(b, p, q):
        holds = b.compare(predicate, p, q)
        if not x.element.is_float:
            return holds
        return b.arith(
            "ori", holds, b.arith("andi", b.compare("uno", p, p), b.compare("ord", q, q))
        )

    if d.chance(0.3):
        y = d.operand(x.shape, I32)
        body = build_block([x.element] * 2 + [I32] * 2, lambda b, p, q, *_: before(b, p, q))
        results = d.b.emit(Sort, [x.value, y.value], [x.value.type, y.value.type], axis, body)
    else:
        shape = _resized(x.shape, axis, dims.minimum(x.shape[axis], d.rng.choice([1, 2, 5, 40])))
        types = [TensorType(shape, element) for element in (x.element, d.rng.choice([I32, I64]))]
        results = d.b.emit(TopK, [x.value], types, axis, build_block([x.element] * 2, before))
    return [Item(result, x.peak) for result in results]


def _combiner(x):
    name = "maximumf" if x.element.is_float else "xori" if x.element is I1 else "addi"
    return build_block([x.element] * 2, lambda b, *xs: b.arith(name, *xs))


def scan(d):
    x, axis = _tensor(d)
    return [Item(d.b.value(Scan, [x.value], x.value.type, axis, _combiner(x)), x.peak)]


def scatter(d):
    x, axis = _tensor(d)
    count = d.rng.randint(0, 6)
    at = d.operand((count, 1), d.rng.choice([I32, I64]))
    y = d.operand((count, *_resized(x.shape, axis, d.rng.randint(1, 2))), x.element)
    body = _combiner(x) if d.chance(0.5) else build_block([x.element] * 2, lambda _, new, __: new)
    value = d.b.value(Scatter, [at.value, y.value, x.value], x.value.type, (axis,), body)
    return [Item(value, max(x.peak, y.peak))]


def _datum(d):
    """A small integer that is known only at run time."""
    return d.b.convert(d.b.arith("andi", d.b.extract(d.argument((), I32).value, ()), 3), INDEX)


def data_dependent_size(d):
    x, axis = _tensor(d)
    size = d.b.bind(_datum(d), Symbol("k", 0, 3))
    for run in d.sizes:
        run[size] = 3
    shape = _resized(x.shape, axis, dims.minimum(size, x.shape[axis]))
    return [Item(d.b.slice(x.value, [0] * len(shape), shape), x.peak)]


def control_flow(d):
    x = d.tamed(d.pick(lambda item: item.element is F32), 1000)
    y, count = d.tamed(d.operand(x.shape, F32), 1000), _datum(d)
    kind, types = d.rng.choice(["if", "for", "while"]), [INDEX, x.value.type, x.value.type]

    def step(b, p, q):
        return q, apply(b, "subf", p, q)

    if kind == "if":
        condition = d.b.compare("sgt", count, 1)
        results = d.b.branch(
            condition, lambda b: step(b, x.value, y.value), lambda _: [x.value] * 2
        )
    elif kind == "for":
        upper = d.b.bind(count, Symbol("count", 0, 3))
        results = d.b.loop(0, upper, [x.value, y.value], lambda b, _, p, q: step(b, p, q))
    else:
        before = build_block(types, lambda b, n, *xs: (b.compare("sgt", n, 0), n, *xs))
        after = build_block(types, lambda b, n, *xs: (b.arith("subi", n, 1), *step(b, *xs)))
        results = d.b.emit(While, [count, x.value, y.value], types, before, after)[1:]
    return [Item(result, 5 * max(x.peak, y.peak)) for result in results]
