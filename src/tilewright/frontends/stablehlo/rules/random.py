"""Random numbers. `rng_bit_generator` gives the bits that XLA gives."""

from collections.abc import Callable

import numpy as np

from tilewright.errors import ParseError
from tilewright.frontends.library import movement, random
from tilewright.frontends.library.creation import iota
from tilewright.frontends.library.dtypes import FLOAT64, UINT64
from tilewright.frontends.library.elementwise import bitcast, minimum
from tilewright.frontends.library.tensor import Tensor, elementwise, index, stretch, where
from tilewright.frontends.stablehlo.scope import Rules, Site, as_tensor
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim

rule = Rules()

UINT32 = np.dtype("uint32")
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def _halves(x: Tensor) -> list[Tensor]:
    return [x.astype(UINT32), (x >> 32).astype(UINT32)]


def _joined(low: Tensor, high: Tensor) -> Tensor:
    return low.astype(UINT64) | (high.astype(UINT64) << 32)


def _threefry(key: Tensor, counter: Tensor) -> list[Tensor]:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011)."""
    keys = _halves(key)
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    a, b = (half + k for half, k in zip(_halves(counter), keys, strict=False))
    for injection in range(1, 6):
        for distance in _ROTATIONS[(injection - 1) % 2]:
            a = a + b
            b = ((b << distance) | (b >> (32 - distance))) ^ a
        a, b = a + keys[injection % 3], b + keys[(injection + 1) % 3] + injection
    return [a, b]


def _philox(key: Tensor, low: Tensor, high: Tensor) -> list[Tensor]:
    """Philox-4x32 with 10 rounds, from the same paper."""
    (k0, k1), (a, b, c, d) = _halves(key), (*_halves(low), *_halves(high))
    for _ in range(10):
        first, second = (
            _halves(a.astype(UINT64) * 0xD2511F53),
            _halves(c.astype(UINT64) * 0xCD9E8D57),
        )
        a, b, c, d = second[1] ^ b ^ k0, second[0], first[1] ^ d ^ k1, first[0]
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return [a, b, c, d]


def _advanced(low: Tensor, high: Tensor, steps: Tensor) -> list[Tensor]:
    moved = low + steps
    return [moved, high + (moved < low).astype(UINT64)]


def _words(parts: list[Tensor], wide: bool) -> list[Tensor]:
    return list(map(_joined, parts[::2], parts[1::2])) if wide else parts


def _blocks(cipher: Callable[..., list[Tensor]], *operands: Tensor) -> list[Tensor]:
    """One generic that yields every word of a block, for each step in the last operand."""
    builder, shape = operands[0].builder, operands[-1].shape

    def body(inner: Builder, *values: Value) -> list[Value]:
        return [word.value for word in cipher(*(Tensor(inner, v, UINT64) for v in values))]

    inputs = [(x.value, stretch(x, shape)[1]) for x in operands]
    words = builder.compute(shape, inputs, body)
    return [Tensor(builder, word, word.element.dtype(unsigned=True)) for word in words]


def _threefry_bits(
    state: list[Tensor], shape: list[Dim], wide: bool
) -> tuple[Tensor, list[Tensor]]:
    """The two words of a block are neighbours along the first even axis, or else the longest."""
    key, counter, *rest = state
    sizes = shape or [1]
    known = [n if isinstance(n, int) else 1 for n in sizes]
    axis = next((i for i, n in enumerate(known) if n % 2 == 0), known.index(max(known)))
    blocks = movement.replaced(sizes, axis, sizes[axis] if wide else dims.ceildiv(sizes[axis], 2))
    steps = iota(key.builder, (dims.product(blocks),), 0, UINT64)
    words = _blocks(lambda k, c, i: _words(_threefry(k, c + i), wide), key, counter, steps)
    woven = movement.stack([word.reshape(blocks) for word in words], axis + 1)
    bits = movement.narrow(movement.merge_axes(woven, axis, axis + 2), axis, 0, sizes[axis])
    return bits.reshape(shape), [key, counter + _count(steps), *rest]


def _philox_bits(state: list[Tensor], shape: list[Dim], wide: bool) -> tuple[Tensor, list[Tensor]]:
    """A state of two words uses its key as the counter's high word too."""
    key, low, high = (*state, state[0])[:3]
    size = dims.product(shape)
    steps = iota(key.builder, (dims.ceildiv(size, 2 if wide else 4),), 0, UINT64)
    words = _blocks(
        lambda k, a, b, i: _words(_philox(k, *_advanced(a, b, i)), wide), key, low, high, steps
    )
    bits = movement.narrow(movement.merge_axes(movement.stack(words, 1), 0, 2), 0, 0, size)
    return bits.reshape(shape), [key, *_advanced(low, high, _count(steps))][: len(state)]


def _count(steps: Tensor) -> Tensor:
    return as_tensor(index(steps.builder, steps.size, UINT64))


@rule("rng_bit_generator @stablehlo.dynamic_rng_bit_generator")
def _rng_bit_generator(site: Site) -> list[Tensor]:
    state, output = site.x, site.node.results[1].shaped
    shape = site.shape(site.operands[1]) if site.items[1:] else site.static_shape(1)
    if state.size * state.dtype.itemsize not in (16, 24) or state.dtype.itemsize < 4:
        raise ParseError(f"the state must be 2 or 3 words of 64 bits, but is {state.value.type}")
    flat = bitcast(state, np.dtype(f"u{state.dtype.itemsize}")).reshape((state.size,))
    words = [as_tensor(flat.at(i)) for i in range(dims.evaluate(state.size, {}))]
    narrow = flat.dtype == UINT32
    generate = _threefry_bits if site["rng_algorithm"] == "THREE_FRY" else _philox_bits
    bits, words = generate(_words(words, narrow), shape, output.element.bits == 64)
    words = [half for word in words for half in _halves(word)] if narrow else words
    advanced = bitcast(movement.stack(words, 0).reshape(state.shape), state.dtype)
    return [advanced, bitcast(bits.astype(np.dtype(f"u{output.dtype.itemsize}")), output.dtype)]


@rule("rng")
def _rng(site: Site) -> Tensor:
    a, b, sizes = site.tensors
    shape, dtype = site.shape(sizes), site.node.result.dtype
    if site["rng_distribution"] == "NORMAL":
        return a + b * random.normal(site.builder, shape, dtype)

    def scaled(unit: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Rounding must not reach `high`, which the range leaves out."""
        if low.is_float:
            drawn = (low.astype(FLOAT64) * (1 - unit) + high.astype(FLOAT64) * unit).astype(dtype)
            return where(drawn < high, drawn, low)
        span = high.astype(UINT64) - low.astype(UINT64)
        return low + minimum((unit * span.astype(FLOAT64)).astype(UINT64), span - 1).astype(dtype)

    return elementwise(scaled, random.uniform(site.builder, shape, FLOAT64), a, b)
