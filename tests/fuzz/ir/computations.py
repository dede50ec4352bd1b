"""Steps that compute. Each takes a `Draft` and returns the items that it adds."""

import math

from tests.fuzz.drafting import SMALL, need
from tests.fuzz.ir.draft import ELEMENTS, MAX_ELEMENTS, Item, clamped, exact_limit
from tests.support.structured import multiply_add
from tilewright.frontends.library import normalization
from tilewright.frontends.library.tensor import Tensor
from tilewright.ir import dims
from tilewright.ir.maps import LOOPS, identity, projection
from tilewright.ir.scalar import ARITH, FLOAT_PREDICATES, INTEGER_PREDICATES
from tilewright.ir.types import F32, F64, I1, I8, I16, I32, I64, INDEX

_MAX_POINTS = 3_000_000
_INTEGER_OPS = [name for name in ARITH if name.endswith("i")]
_EXTREMES = "maximumf minimumf maxnumf minnumf".split()
_FUNCTIONS = "exp exp2 expm1 log log2 log1p sqrt rsqrt cbrt sin cos tanh atan erf asinh".split()


def _partner(d, x, element=None):
    """A tensor that broadcasts to `x`, maybe transposed, and its map."""
    loops = [loop for loop in range(len(x.shape)) if d.chance(0.7)]
    if d.chance(0.2):
        d.rng.shuffle(loops)
    return d.operand([x.shape[loop] for loop in loops], element or x.element), projection(loops)


def _whole(x):
    return x.value, identity(len(x.shape))


def source(d):
    shape = [d.size() for _ in range(d.rng.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4]))]
    return [d.operand(shape, d.rng.choice(ELEMENTS))]


def binary(d):
    x = d.pick()
    y, indices = _partner(d, x)
    peak, limit = max(x.peak, y.peak), exact_limit(x.element)
    if not x.element.is_float:
        name = d.rng.choice(["andi", "ori", "xori"] if x.element is I1 else _INTEGER_OPS)
    elif (name := d.rng.choice(["addf", "addf", "subf", "mulf"] * 2 + _EXTREMES)) == "mulf":
        x, y = (d.tamed(item, math.isqrt(limit)) for item in (x, y))
        peak = x.peak * y.peak
    elif name not in _EXTREMES:
        x, y = (d.tamed(item, limit // 2) for item in (x, y))
        peak = x.peak + y.peak
    inputs = d.rng.sample([_whole(x), (y.value, indices)], 2)
    return [Item(d.b.compute(x.shape, inputs, lambda b, *xs: b.arith(name, *xs))[0], peak)]


def unary(d):
    x = d.pick(lambda item: item.element is not I1)
    names = (
        "negf absf floor ceil trunc round roundeven" if x.element.is_float else "absi ctpop ctlz"
    )
    name = d.rng.choice(names.split())
    return [Item(d.map(lambda b, v: b.arith(name, v), x.value), x.peak)]


def function(d):
    """Its last bits may differ, so the result is cut to a few levels, away from round numbers."""
    x, name = d.tamed(d.pick(lambda item: item.element in (F32, F64))), d.rng.choice(_FUNCTIONS)
    y = d.map(lambda b, v: b.arith(name, v), x.value)
    return [Item(d.map(lambda b, v: clamped(b, b.arith("addf", v, 0.372)), y))]


def convert(d):
    x, element = d.pick(), d.rng.choice(ELEMENTS)
    signs = d.chance(0.3), d.chance(0.3)
    peak = x.peak if x.element.is_float else 2.0**x.element.bits
    peak = peak if peak <= exact_limit(element) else math.inf
    return [Item(d.map(lambda b, v: b.convert(v, element, *signs), x.value), peak)]


def select(d):
    x = d.pick()
    y, indices = _partner(d, x)
    predicate = d.rng.choice(FLOAT_PREDICATES if x.element.is_float else INTEGER_PREDICATES)
    inputs = [_whole(x), (y.value, indices)]
    (mask,) = d.b.compute(x.shape, inputs, lambda b, p, q: b.compare(predicate, p, q))
    (chosen,) = d.b.compute(
        x.shape, [(mask, identity(len(x.shape))), *inputs], lambda b, *xs: b.select(*xs)
    )
    return [Item(chosen, max(x.peak, y.peak))]


def positional(d):
    x = d.pick(lambda item: item.shape)
    position = dims.total(loop * d.rng.randint(-1, 2) for loop in identity(len(x.shape)))

    def body(b, value):
        index = b.dim(position)
        if d.chance(0.5):
            index = b.arith("subi", b.arith("remsi", b.convert(index, I32), 5), 2)
        return b.select(b.compare("sle", index, 0), value, d.scalar(x.element, b))

    return [Item(d.map(body, x.value), max(x.peak, SMALL))]


def _reduced(d, x, most=None):
    """The kept axes of a reduction of `x`, in any order, and how many elements each result sees."""
    axes = d.rng.sample(
        range(len(x.shape)), most or d.rng.choice([1, d.rng.randint(1, len(x.shape))])
    )
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    if d.chance(0.15):
        d.rng.shuffle(kept)
    return kept, d.most(*(x.shape[axis] for axis in axes))


def _start(d, shape, element, usual):
    if d.chance(0.15):
        return d.tamed(d.operand(shape, element)).value
    return d.b.fill(shape, d.b.constant(usual, element) if d.chance(0.8) else d.scalar(element))


def reduction(d):
    x = d.pick(lambda item: item.shape)
    (kept, count), element, peak = _reduced(d, x), x.element, max(x.peak, SMALL)
    names = "addi addi muli subi andi ori xori maxsi minsi maxui minui".split()
    names = ["addf"] * 5 + ["subf", *_EXTREMES] if element.is_float else names
    name = d.rng.choice(["andi", "ori", "xori"] if element is I1 else names)
    need(count <= 300 or name[:3] != "sub")
    if name in ("addf", "subf"):
        element = F64 if element is F64 else F32
        x = d.tamed(x, exact_limit(element) // (count + 1))
        peak = x.peak * count + SMALL
    start = _start(d, [x.shape[axis] for axis in kept], element, 0)
    (result,) = d.b.generic(
        [_whole(x)],
        [(start, projection(kept))],
        lambda b, value, out: b.arith(name, out, b.convert(value, element)),
    )
    return [Item(result, peak)]


def arg_extreme(d):
    x = d.pick(lambda item: item.shape and item.element is not I1)
    kept, count = _reduced(d, x, 1)
    need(count <= 1200)
    (axis,) = set(range(len(x.shape))) - set(kept)
    order, index = d.rng.choice(["gt", "lt", "ge"]), d.rng.choice([I32, I64])
    predicate = ("o" if x.element.is_float else d.rng.choice("su")) + order
    nan_wins = x.element.is_float and d.chance(0.5)

    def body(b, value, best, at):
        take = b.compare(predicate, value, best)
        if nan_wins:
            first = b.arith("andi", b.compare("uno", value, value), b.compare("ord", best, best))
            take = b.arith("ori", take, first)
        return b.select(take, value, best), b.select(take, b.convert(b.dim(LOOPS[axis]), index), at)

    shape = [x.shape[a] for a in kept]
    inits = [(d.b.fill(shape, d.scalar(t)), projection(kept)) for t in (x.element, index)]
    best, at = d.b.generic([_whole(x)], inits, body)
    return [Item(best, max(x.peak, SMALL)), Item(at)][d.rng.randint(0, 1) :]


def _contract(d, left, right, result, extents):
    """A contraction of two (item, map) pairs, usually a sum of products."""
    depth = d.most(*(n for loop, n in enumerate(extents) if LOOPS[loop] not in result))
    shape = [extents[LOOPS.index(loop)] for loop in result]
    need(d.most(*extents) <= _MAX_POINTS and d.most(*shape) <= MAX_ELEMENTS)
    source = left[0].element
    element = source if source in (F64, I64) else F32 if source.is_float else I32
    x, y = (d.tamed(item, math.isqrt(2**24 // (depth + 1))) for item, _ in (left, right))
    signs, kind = (d.chance(0.4), d.chance(0.2)), d.rng.random()

    def body(b, p, q, out):
        p, q = (b.convert(v, element, sign) for v, sign in zip((p, q), signs, strict=True))
        if kind < 0.9:
            return multiply_add(b, p, q, out)
        if not element.is_float:
            return b.arith("addi", out, b.arith("muli", b.arith("subi", p, 3), q))
        if kind < 0.95:
            return b.arith("maximumf", out, b.arith("addf", p, q))
        return b.arith("addf", out, b.arith("absf", b.arith("subf", p, q)))

    inputs = [(x.value, left[1]), (y.value, right[1])][:: d.rng.choice([1, 1, 1, -1])]
    (value,) = d.b.generic(inputs, [(_start(d, shape, element, 0), result)], body, extents)
    return [Item(value, x.peak * y.peak * depth + SMALL if element.is_float else SMALL)]


def contraction(d):
    x = d.pick(lambda item: item.shape and item.element is not I1)
    rank = len(x.shape)
    summed = {rank - 1} if d.chance(0.6) else set(d.rng.choices(range(rank), k=2))
    batch = [axis for axis in range(rank - 1) if axis not in summed and d.chance(0.25)]
    extents = [*x.shape, *(d.size() for _ in range(d.rng.choice([0, 1, 1, 1, 1, 1, 2])))]
    right = [*batch, *sorted(summed), *range(rank, len(extents))]
    result = [loop for loop in range(len(extents)) if loop not in summed]
    for loops in (right, result):
        if d.chance(0.3):
            d.rng.shuffle(loops)
    y = d.operand([extents[loop] for loop in right], x.element)
    return _contract(d, (x, identity(rank)), (y, projection(right)), projection(result), extents)


def _windows(d, x, axes, padding):
    """`x` padded, and the loops and map that slide windows along `axes`."""
    rank = len(x.shape)
    extents, indices, low, high = list(x.shape), list(identity(rank)), [0] * rank, [0] * rank
    usual = d.chance(0.4)
    for axis in axes:
        taps, stride, gap = (3, 1, 1) if usual else (d.rng.choice(n) for n in _WINDOWS)
        span = (taps - 1) * gap
        low[axis] = span // 2 if usual else d.rng.randint(0, span)
        fits = dims.at_most(span + 1, x.shape[axis] + low[axis]) and d.chance(0.3)
        high[axis] = 0 if fits else span - low[axis]
        extents[axis] = dims.ceildiv(x.shape[axis] + low[axis] + high[axis] - span, stride)
        indices[axis] = LOOPS[axis] * stride + LOOPS[len(extents)] * gap
        extents.append(taps)
    padded = d.b.pad(x.value, d.b.constant(padding, x.element), low, high)
    return Item(padded, x.peak), tuple(indices), extents


_WINDOWS = (1, 2, 3, 3, 5), (1, 1, 2, 3), (1, 1, 1, 2)


def convolution(d):
    if d.chance(0.5):
        x = d.operand([d.size() for _ in range(3)], d.rng.choice([F32] * 6 + [I8, I16]))
    else:
        x = d.pick(lambda item: len(item.shape) >= 2 and item.element is not I1)
    rank = len(x.shape)
    channel = d.rng.choice([max(rank - 3, 0)] * 2 + [rank - 1])
    x, indices, extents = _windows(d, x, [a for a in range(rank) if a != channel][-2:], 0)
    weights, result = [channel, *range(rank, len(extents))], list(range(rank))
    if d.chance(0.7):
        result[channel] = len(extents)
        weights.insert(d.rng.choice([0, len(weights)]), len(extents))
        extents.append(d.static_size())
    y = d.operand([extents[loop] for loop in weights], x.element)
    items = _contract(d, (x, indices), (y, projection(weights)), projection(result), extents)
    if d.convolutions_round and x.element.is_float:
        d.inexact.append(items.pop().value)
    return items


def pooling(d):
    x = d.pick(lambda item: item.shape and item.element.is_float)
    axes = d.rng.sample(range(len(x.shape)), min(len(x.shape), d.rng.randint(1, 2)))
    x, indices, extents = _windows(d, x, axes, -math.inf)
    start = d.b.fill(extents[: len(x.shape)], d.b.constant(-math.inf, x.element))
    result = start, identity(len(x.shape))
    (value,) = d.b.generic(
        [(x.value, indices)], [result], lambda b, *xs: b.arith("maximumf", *xs), extents
    )
    return [Item(value, x.peak)]


def normalize(d):
    """Softmax or layer norm. These round, so nothing else may use them but one product."""
    x = d.tamed(d.pick(lambda item: item.shape and item.element is F32), 16)
    axis = d.rng.choice([len(x.shape) - 1, d.rng.randrange(len(x.shape))])
    tensor = Tensor(d.b, x.value, F32.dtype())
    if d.chance(0.3):
        d.inexact.append(normalization.layer_norm(tensor, [axis], None, None, 0.01).value)
        return []
    value = normalization.softmax(tensor, axis).value
    if d.chance(0.5):
        *outer, k, n = identity(len(x.shape) + 1)
        shape = (*x.shape[:-1], d.size())
        need(d.most(*x.shape, shape[-1]) <= _MAX_POINTS and axis == len(outer))
        other = d.tamed(d.operand((*x.shape[:-2], x.shape[-1], shape[-1]), F32))
        inputs = [(value, (*outer, k)), (other.value, (*outer[:-1], k, n))]
        start = d.b.fill(shape, d.b.constant(0, F32))
        (value,) = d.b.generic(inputs, [(start, (*outer, n))], multiply_add)
    d.inexact.append(value)
    return []


def gather(d):
    x = d.pick(lambda item: item.shape)
    axis = d.rng.randrange(len(x.shape))
    picks = d.operand([d.size()], d.rng.choice([I8, I32, I64]))
    shape = [*x.shape[:axis], *picks.shape, *x.shape[axis + 1 :]]
    need(d.most(*shape) <= MAX_ELEMENTS)

    def body(b, table, index):
        indices = [*LOOPS[:axis], b.convert(index, INDEX), *LOOPS[axis + 1 : len(shape)]]
        return b.extract(table, indices, d.scalar(x.element, b) if d.chance(0.4) else None)

    (value,) = d.b.compute(shape, [(x.value, None), (picks.value, (LOOPS[axis],))], body)
    return [Item(value, max(x.peak, SMALL))]
