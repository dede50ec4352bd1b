"""Short ways to write the usual generics."""

from tilewright.ir.maps import LOOPS, identity


def apply(b, name, *operands):
    """An elementwise op. Tensors broadcast from the last axis; a number is a constant."""
    tensors = [x for x in operands if not isinstance(x, int | float)]
    shape = max((x.shape for x in tensors), key=len)
    loops = identity(len(shape))

    def body(b, *elements):
        remaining = iter(elements)
        return b.arith(
            name, *(x if isinstance(x, int | float) else next(remaining) for x in operands)
        )

    return b.compute(shape, [(x, loops[len(shape) - len(x.shape) :]) for x in tensors], body)[0]


def multiply_add(b, x, y, out):
    kind = "f" if out.element.is_float else "i"
    product = b.arith("mul" + kind, b.convert(x, out.element), b.convert(y, out.element))
    return b.arith("add" + kind, out, product)


def matmul(b, left, right):
    """Leading axes of `left` are batches. `right` has all of them, or none."""
    *batch, m, n, k = LOOPS[: len(left.shape) + 1]
    zeros = b.fill((*left.shape[:-1], right.shape[-1]), b.constant(0, left.element))
    inputs = [(left, (*batch, m, k)), (right, (*batch, k, n)[-len(right.shape) :])]
    return b.generic(inputs, [(zeros, (*batch, m, n))], multiply_add)[0]


def reduce(b, name, x, axes, start=0):
    loops = identity(len(x.shape))
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    init = b.fill([x.shape[axis] for axis in kept], b.constant(start, x.element))
    result = init, tuple(loops[axis] for axis in kept)
    return b.generic([(x, loops)], [result], lambda b, x, out: b.arith(name, out, x))[0]
