"""DFT, STFT and MelWeightMatrix. A last axis of size 2 holds complex numbers."""

from tilewright.errors import ParseError
from tilewright.frontends.library import creation, fourier, movement
from tilewright.frontends.library.dtypes import FLOAT32, FLOAT64
from tilewright.frontends.library.elementwise import floor
from tilewright.frontends.library.sizes import require_at_most
from tilewright.frontends.library.tensor import Tensor, conform, primitive, where
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS

RULES = Rules()

# Far below the rounding error of f64.
_TILT = -(2.0**-64)


def _parts(node: Node, x: Tensor) -> tuple[Tensor, Tensor | None]:
    if not isinstance(x.shape[-1], int):
        raise node.scope.needs(x, "whether the signal is complex", shape_only=True)
    if x.shape[-1] not in (1, 2):
        raise ParseError(f"the last axis must have size 1 or 2, but has {x.shape[-1]}")
    return movement.select(x, -1, 0), movement.select(x, -1, 1) if x.shape[-1] == 2 else None


def _spectrum(node: Node, x: Tensor, bins: Dim) -> fourier.Complex:
    """The forward transform, with the phase of a real signal's real bins settled.

    The first and the middle bin lie on the real axis, and PyTorch exports `angle` so that a
    negative one gets pi only if its imaginary part is above 0. Vocoders such as Kokoro were trained
    on pi, and get it from ONNX Runtime's rounding errors at any length but a power of two.
    """
    real, imaginary = _parts(node, x)
    length, spectrum = real.shape[-1], fourier.transform(real, imaginary, bins)
    if imaginary is not None or not isinstance(length, int) or length.bit_count() == 1:
        return spectrum
    places = creation.iota(node.builder, (bins,))
    on_axis = places.equal(0) | (places * 2).equal(length)
    return spectrum._replace(imaginary=where(on_axis, spectrum.real * _TILT, spectrum.imaginary))


@RULES.add("DFT")
def dft(node: Node) -> Tensor:
    x, inverse, onesided = node[0].widened(), bool(node.get("inverse")), node.get("onesided")
    axis = x.axis(*node.ints(2, [-2]))
    x = movement.move_axis(x, axis, -2)
    size = x.shape[-2]
    length = node.scope.size(node.dim(1, 2 * (size - 1) if inverse and onesided else size))
    half = length // 2 + 1
    if inverse and onesided:
        # Each bin between the two ends also stands for its mirror image.
        bins = creation.iota(node.builder, (half, 1))
        alone = bins.equal(0) | (bins * 2).equal(creation.from_dims(node.builder, [length]))
        x, size = movement.pad_axis(x, -2, 0, half - size), half
        x = where(alone, x, x * 2)
    x = movement.pad_axis(x, -2, 0, length - size)
    if inverse:
        parts = fourier.transform(*_parts(node, x), length, inverse=True)
    else:
        parts = _spectrum(node, x, half if onesided else length)
    result = movement.stack(parts[:1] if inverse and onesided else parts, -1)
    if inverse:
        result = result / creation.from_dims(node.builder, [length]).astype(result.dtype)
    return movement.move_axis(result, -2, axis).astype(node[0].dtype)


@RULES.add("STFT")
def stft(node: Node) -> Tensor:
    x, window, (step,) = node[0].widened(), node.optional(2), node.sizes(1)
    batch, samples, components = (movement.unsqueeze(x, [2]) if x.rank == 2 else x).shape
    if window is not None and isinstance(window.size, int):
        length = window.shape[0]
    else:
        length = node.scope.size(node.dim(3, samples if window is None else window.size))
    require_at_most(node.builder, 1, step, "the step must be positive")
    require_at_most(node.builder, length, samples, "a frame is longer than the signal")
    frames = movement.remap(
        x.reshape((batch, samples, components)),
        (batch, (samples - length) // step + 1, length, components),
        (LOOPS[0], LOOPS[1] * step + LOOPS[2], LOOPS[3]),
    )
    if window is not None:
        frames = frames * movement.unsqueeze(conform(window.widened(), (length,)), [1])
    bins = length // 2 + 1 if node.get("onesided") else length
    return movement.stack(_spectrum(node, frames, bins), -1).astype(node[0].dtype)


@RULES.add("MelWeightMatrix")
def mel_weight_matrix(node: Node) -> Tensor:
    (bands,), (length,) = node.sizes(0), node.sizes(1)
    count, points, rate, low, high = (x.reshape(()).astype(FLOAT64) for x in node.tensors())
    low, high = (2595 * primitive("log10", 1 + hertz / 700) for hertz in (low, high))
    mels = low + creation.iota(node.builder, (bands + 2,), 0, FLOAT64) * (
        (high - low) / (count + 2)
    )
    edges = floor((points + 1) * (700 * (primitive("pow", 10, mels / 2595) - 1)) / rate)
    left, centre, right = (movement.narrow(edges, 0, i, bands) for i in range(3))
    bins = creation.iota(node.builder, (length // 2 + 1, 1), 0, FLOAT64)
    slope = where(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre))
    weights = where(bins.equal(centre), 1, where((bins > left) & (bins < right), slope, 0))
    return weights.astype(node.dtype("output_datatype", FLOAT32))
