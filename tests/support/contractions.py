"""Matmuls, convolutions and the layers around them, as the frontends write them."""

from tilewright.ir.maps import LOOPS, identity, projection
from tilewright.ir.rewrite import Remark
from tilewright.ir.tensor import Layout
from tilewright.transforms.layout.materialize_encoding import materialize_encoding
from tilewright.transforms.layout.set_encoding import fixed_padding, set_encoding


def multiply_add(b, x, y, out, unsigned=(False, False)):
    x, y = (b.convert(v, out.element, sign) for v, sign in zip((x, y), unsigned, strict=True))
    suffix = "f" if out.element.is_float else "i"
    return b.arith("add" + suffix, out, b.arith("mul" + suffix, x, y))


def zeros(b, shape, element):
    return b.fill(shape, b.constant(0, element))


def einsum(b, spec, x, y, init=None, body=multiply_add, element=None):
    left, right, result = spec.replace("->", ",").split(",")
    sizes = dict(zip(left + right, x.shape + y.shape, strict=True))
    loops = list(dict.fromkeys(result + left + right))
    maps = [projection(map(loops.index, term)) for term in (left, right, result)]
    init = init or zeros(b, [sizes[name] for name in result], element or x.element)
    return b.generic([(x, maps[0]), (y, maps[1])], [(init, maps[2])], body)[0]


def matmul(b, x, y, **options):
    return einsum(b, "mk,kn->mn", x, y, **options)


def padded(b, x, amount, value=0):
    amounts = (0, 0, amount, amount)
    return b.pad(x, b.constant(value, x.element), amounts, amounts)


def conv(b, x, w, stride=1, pad=0, dilation=1, channels_last=False):
    """`w` is [O, C, H, W], or [C, H, W] for a depthwise convolution. Either on NCHW or on NHWC."""
    n, o, h, v, i, j, c = LOOPS[:7]
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    x = padded(b, x, pad) if pad else x
    shape = [x.shape[order.index(axis)] for axis in range(4)]
    spans = zip(shape[2:], w.shape[-2:], strict=True)
    out = [shape[0], w.shape[0], *((s - (k - 1) * dilation - 1) // stride + 1 for s, k in spans)]
    depthwise = len(w.shape) == 3
    image = (n, o if depthwise else c, h * stride + i * dilation, v * stride + j * dilation)
    return b.generic(
        [(x, tuple(image[a] for a in order)), (w, (o, i, j) if depthwise else (o, c, i, j))],
        [(zeros(b, [out[a] for a in order], x.element), projection(order))],
        multiply_add,
        [*out, *w.shape[-2:], *w.shape[1:-2]],
    )[0]


def elementwise(b, name, *operands):
    """An operand is a tensor of the result's shape, or a tensor and its map."""
    shape = operands[0].shape
    inputs = [x if isinstance(x, tuple) else (x, identity(len(shape))) for x in operands]
    return b.compute(shape, inputs, lambda b, *xs: b.arith(name, *xs))[0]


def reduce(b, name, x, axes, start):
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    init = b.fill([x.shape[axis] for axis in kept], b.constant(start, x.element))
    inputs = [(x, identity(len(x.shape)))]
    return b.generic(inputs, [(init, projection(kept))], lambda b, x, acc: b.arith(name, acc, x))[0]


def max_pool(b, x, size=2):
    n, c, h, w, i, j = LOOPS[:6]
    shape = [*x.shape[:2], *(extent // size for extent in x.shape[2:])]
    return b.generic(
        [(x, (n, c, h * size + i, w * size + j))],
        [(b.fill(shape, b.constant(float("-inf"), x.element)), identity(4))],
        lambda b, x, acc: b.arith("maximumf", acc, x),
        [*shape, size, size],
    )[0]


def reasons(transform, module, control):
    """Why the pass leaves ops alone."""
    remarks: list[Remark] = []
    transform(module, control, remarks)
    return " | ".join(remark.reason for remark in remarks)


def draw_layout(rng, rank, tiles=(1, 2, 3, 4)):
    axes = rng.permutation(rank)[: rng.integers(0, rank + 1)].tolist()
    order = rng.permutation(rank).tolist() if rng.random() < 0.6 else range(rank)
    return Layout(tuple(axes), tuple(rng.choice(tiles, len(axes)).tolist()), tuple(order))


def materialized(module, control, factor=32):
    return materialize_encoding(set_encoding(module, fixed_padding(factor), any_body=True), control)
