"""Steps for ONNX's ops that move elements or compute with shapes."""

import numpy as np
from onnx import numpy_helper

from tests.fuzz.drafting import need
from tests.fuzz.graph import CHOICE, EXACT, NUMBERS, SUM
from tests.fuzz.onnx.graph import code_of

RANKS = (1, 1, 2, 2, 2, 3, 3, 4)
_SIZED_BY_DATA = ("NonZero", "Compress", "Unique", "NonMaxSuppression", "If", "Loop")
_FAR = (2**63 - 1, -(2**63), 2**31 - 1, -(2**31), 1000, -1000)


def signed(d, axes, rank):
    """From opset 11, an axis may count from the end."""
    return [axis - rank * (d.opset >= 11 and d.chance(0.4)) for axis in axes]


def an_axis(d, x):
    return signed(d, [d.rng.randrange(x.rank)], x.rank)[0]


def extent(d, x):
    """One number, computed from a size of `x` as exported models do."""
    size = d.value("Gather", d.value("Shape", x), d.given(np.array([d.rng.randrange(x.rank)])))
    for _ in range(d.one_of(0, 0, 1, 1, 2, 3)):
        name = d.one_of("Add", "Sub", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Abs")
        other = [] if name in ("Neg", "Abs") else [d.given(np.array([d.one_of(1, 2, 3, 5, -2)]))]
        size = d.value(name, size, *other, fmod=d.maybe(1))
    if d.chance(0.15):
        half = d.value("Mul", d.value("Cast", size, to=1), d.given(np.float32(0.5)))
        size = d.value("Cast", d.value(d.one_of("Floor", "Ceil", "Identity"), half), to=7)
    return size


def _vector(d, x, numbers, positive=False):
    """The numbers, or a tensor in which some are replaced with sizes of `x`."""
    if not numbers or d.chance(0.6):
        return numbers
    parts = [extent(d, x) if d.chance(0.5) else d.given(np.array([n])) for n in numbers]
    need(not positive or all(p in d.constants or p.holds(lambda n: n > 0) for p in parts))
    return d.value("Concat", *parts, axis=0)


def shape(d):
    x = d.tensor(ranks=RANKS)
    if d.chance(0.4):
        return [extent(d, x)]
    start, end = (d.maybe(d.rng.randint(-5, 5)) for _ in range(2))
    return d.op(d.one_of("Shape", "Shape", "Size"), x, start=start, end=end)


def creation(d):
    x, dtype = d.tensor(ranks=RANKS), d.rng.choice(NUMBERS)
    match d.one_of("ConstantOfShape", "Range", "EyeLike", "OneHot"):
        case "ConstantOfShape":
            value = d.maybe(numpy_helper.from_array(d.data((1,), dtype, "plain")))
            return d.op("ConstantOfShape", input=_vector(d, x, [2, 3]), value=value)
        case "Range":
            ends = [d.value("Squeeze", extent(d, x)), d.operand((), "int64", CHOICE)]
            bounds = [*d.rng.sample(ends, 2), d.given(np.array(d.one_of(1, 1, 2, 3, -1, -2)))]
            to = code_of(d.one_of("int64", "int32", "float32"))
            return d.op("Range", *(d.value("Cast", bound, to=to) for bound in bounds))
        case "EyeLike":
            k, x = d.maybe(d.rng.randint(-3, 3)), d.tensor(ranks=[2])
            return d.op("EyeLike", x, k=k, dtype=d.maybe(code_of(dtype)))
    at = d.between(-6 * (d.opset >= 11), 7, x.shape, d.one_of("int64", "int32", "float32"))
    depth, axis = np.array(d.rng.randint(1, 5)), d.maybe(d.rng.randint(-1, x.rank))
    return d.op("OneHot", at, depth=depth, values=d.operand((2,), dtype, CHOICE), axis=axis)


def transpose(d):
    x = d.tensor(ranks=RANKS)
    return d.op("Transpose", x, perm=d.maybe(d.rng.sample(range(x.rank), x.rank)))


def reshape(d):
    x = d.tensor(ranks=RANKS)
    if d.chance(0.25):
        return d.op("Flatten", x, axis=d.maybe(d.one_of(an_axis(d, x), x.rank)))
    sizes = [0] * d.rng.randrange(x.rank) + d.rng.sample([-1, d.one_of(1, 2, 3)], d.one_of(1, 2))
    allowzero = d.one_of(None, None, 1)
    # Tilewright takes a computed size of 0 or -1 for itself: see docs/onnx.md.
    if d.chance(0.3):
        need(allowzero or 0 not in x.least)
        order = d.given(np.array(d.rng.sample(range(x.rank), x.rank)))
        sizes = d.value("Gather", d.value("Shape", x), order)
    else:
        need(not (allowzero and 0 in sizes and -1 in sizes))
        sizes = _vector(d, x, sizes, positive=True) if d.chance(0.3) else sizes
    return d.op("Reshape", x, shape=sizes, allowzero=allowzero)


def unit_axes(d):
    x = d.tensor()
    units = [axis for axis, size in enumerate(x.shape) if size == 1]
    if units and d.chance(0.7):
        axes = signed(d, d.rng.sample(units, d.rng.randint(1, len(units))), x.rank)
        # With no axes, a size that depends on data would decide the rank, which is refused.
        open_ = any(node.op.name in _SIZED_BY_DATA for node in d.nodes)
        return d.op("Squeeze", x, axes=d.one_of(axes, axes, axes if open_ else None))
    rank = x.rank + d.one_of(1, 1, 2)
    return d.op("Unsqueeze", x, axes=signed(d, d.rng.sample(range(rank), rank - x.rank), rank))


def expand(d):
    x = d.tensor(ranks=RANKS)
    if d.chance(0.4):
        return d.op("Tile", x, repeats=_vector(d, x, [d.one_of(0, 1, 1, 1, 2, 3) for _ in x.shape]))
    if d.chance(0.4):
        return d.op("Expand", d.partner(x), shape=d.value("Shape", x))
    sizes = [d.static_size() if size == 1 else 1 for size in (1, *x.shape)]
    return d.op("Expand", x, shape=_vector(d, x, sizes[d.rng.randint(0, 2) :]))


def slice_(d):
    x = d.tensor(ranks=RANKS)
    axes = d.axes(x, 1)

    def bounds():
        return [d.rng.choice(_FAR) if d.chance(0.3) else d.rng.randint(-6, 6) for _ in axes]

    steps = [d.one_of(1, 1, 2, 3, -1, -1, -2, 1000) for _ in axes]
    # Going backwards, ONNX Runtime takes the largest integer for the smallest.
    ends = [end if step > 0 else min(end, 1000) for end, step in zip(bounds(), steps, strict=True)]
    starts, ends = _vector(d, x, bounds()), _vector(d, x, ends)
    axes = d.one_of(None, *[signed(d, axes, x.rank)] * 3)
    return d.op("Slice", x, starts=starts, ends=ends, axes=axes, steps=d.maybe(steps))


def concat(d):
    x = d.tensor(ranks=RANKS)
    axis, parts = an_axis(d, x), [x] * d.one_of(1, 1, 2)
    for _ in range(d.rng.randint(0, 2)):
        sizes = list(x.shape)
        sizes[axis] = d.size()
        parts.insert(d.rng.randint(0, 1), d.operand(sizes, x.dtype))
    return d.op("Concat", *parts, axis=axis)


def split(d):
    x, count = d.tensor(ranks=RANKS), d.rng.randint(1, 3)
    axis = an_axis(d, x)
    if d.chance(0.5):
        return d.op("Split", x, axis=axis, num_outputs=count, outputs=count)
    cuts = sorted(d.rng.randint(0, x.least[axis]) for _ in range(count - 1))
    sizes = np.diff([0, *cuts, x.least[axis]])
    return d.op("Split", x, axis=axis, split=sizes, outputs=count)


def pad(d):
    x = d.first("Pad", ranks=RANKS)
    mode = d.one_of(None, "constant", "reflect", "edge", "wrap" if d.opset >= 19 else None)
    axes = d.axes(x, 1) if d.opset >= 18 and d.chance(0.4) else None
    amounts = (0, 0, 1, 2, 5) if mode in ("reflect", "edge", "wrap") else (0, 0, 1, 3, -1)
    pads = [d.rng.choice(amounts) for _ in 2 * list(axes or x.shape)]
    need(0 not in x.least or (min(pads) >= 0 and mode in (None, "constant")))
    return d.op(
        "Pad",
        x,
        pads=pads,
        mode=mode,
        value=d.maybe(2.0),
        constant_value=d.maybe(d.data((), x.dtype, "plain")),
        axes=axes and signed(d, axes, x.rank),
    )


def rearrangement(d):
    match d.one_of("Trilu", "Trilu", "DepthToSpace", "SpaceToDepth", "ReverseSequence", "Crop"):
        case "Trilu":
            k = d.maybe(np.array(d.one_of(-2, -1, 0, 1, 3, 1000, -1000)))
            return d.op("Trilu", d.tensor(ranks=[2, 3]), k=k, upper=d.maybe(0))
        case "ReverseSequence":
            x, (batch, time) = d.tensor(ranks=[2, 3]), d.rng.sample([0, 1], 2)
            lengths = d.between(1, x.least[time] + 1, [x.shape[batch]])
            return d.op("ReverseSequence", x, lengths, batch_axis=batch, time_axis=time)
        case "Crop":
            x = d.tensor(ranks=RANKS, empty=False)
            axes = signed(d, d.axes(x, 1), x.rank)
            return d.op("CenterCropPad", x, shape=[d.rng.randint(1, 8) for _ in axes], axes=axes)
        case name:
            n, (c, h, w) = d.one_of(1, 2, 3), (d.rng.randint(1, 3) for _ in range(3))
            sizes = [c * n * n, d.size(), w] if name == "DepthToSpace" else [c, h * n, w * n]
            x = d.operand([d.size(), *sizes], d.one_of("float32", "uint8"))
            return d.op(name, x, blocksize=n, mode=d.maybe("CRD"))


def _indices(d, size, shape):
    return d.between(-size * (d.opset >= 11), size, shape, d.one_of("int64", "int32"))


def gather(d):
    x = d.tensor(ranks=RANKS)
    axis, some = d.axis(x), [d.size() for _ in range(d.rng.randint(0, 2))]
    match d.one_of("Gather", "Gather", "GatherElements", "GatherND"):
        case "Gather":
            return d.op("Gather", x, _indices(d, x.least[axis], some), axis=axis)
        case "GatherElements":
            sizes = [d.one_of(n, min(least, 2)) for n, least in zip(x.shape, x.least, strict=True)]
            sizes[axis] = d.size()
            return d.op("GatherElements", x, _indices(d, x.least[axis], sizes), axis=axis)
    batch = d.rng.randrange(x.rank) * (d.opset >= 12)
    depth = d.rng.randint(1, x.rank - batch)
    size = min(x.least[batch : batch + depth])
    at = d.between(-size, size, [*x.shape[:batch], *some, depth])
    return d.op("GatherND", x, at, batch_dims=batch)


def scatter(d):
    modes = [None] + ["add", "mul"] * (d.opset >= 16) + ["max", "min"] * (d.opset >= 18)
    mode = d.rng.choice(modes)
    accuracy = {None: EXACT, "add": SUM, "mul": SUM}.get(mode, CHOICE)
    x = d.tensor(NUMBERS, RANKS, accuracy, empty=False)
    # Without a reduction, no place may be written twice.
    count = d.rng.randint(0, 3) if mode else 1
    if d.chance(0.5):
        axis, sizes = d.axis(x), [d.rng.randint(1, n) for n in x.least]
        sizes[axis] = count
        at, updates = _indices(d, x.least[axis], sizes), d.operand(sizes, x.dtype, accuracy)
        name = "ScatterElements" if d.opset >= 11 else "Scatter"
        return d.op(name, x, at, updates, axis=axis, reduction=mode, accuracy=accuracy)
    depth = d.rng.randint(1, x.rank)
    at = d.between(-min(x.least[:depth]), min(x.least[:depth]), [count, depth])
    updates = d.operand([count, *x.shape[depth:]], x.dtype, accuracy)
    return d.op("ScatterND", x, at, updates, reduction=mode, accuracy=accuracy)


def selection(d):
    """Ops whose results have sizes that depend on data."""
    name = d.one_of("NonZero", "Compress", "Unique")
    x = d.first(name, ranks=RANKS, accuracy=CHOICE if name == "Unique" else EXACT)
    axis = d.maybe(an_axis(d, x))
    if name == "Compress":
        need(axis is not None or 0 not in x.least)
        length = d.one_of(x.shape[axis or 0], min(x.least[axis or 0], 2))
        return d.op(name, x, d.operand([length], "bool"), axis=axis)
    need(name == "NonZero" or 0 not in x.least)
    outputs = d.rng.randint(1, 4) if name == "Unique" else 1
    return d.op(name, x, axis=axis, sorted=d.maybe(0), outputs=outputs)
