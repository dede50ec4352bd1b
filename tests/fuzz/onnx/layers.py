"""Steps for ONNX's reductions, contractions and windows."""

import operator

import numpy as np

from tests.fuzz.drafting import is_float, need
from tests.fuzz.graph import BLEND, CHOICE, EXACT, FLOATS, MEAN, SUM
from tests.fuzz.onnx.movements import RANKS, an_axis, extent, signed

_REDUCTIONS = {
    "Sum": SUM,
    "SumSquare": SUM,
    "L1": SUM,
    "Max": EXACT,
    "Min": EXACT,
    "Mean": MEAN,
    "Prod": BLEND,
    "L2": MEAN,
    "LogSum": MEAN,
    "LogSumExp": BLEND,
}
_BYTES = ("uint8", "int8")


def reduction(d):
    kind, accuracy = d.rng.choice(list(_REDUCTIONS.items()))
    x = d.first(f"Reduce{kind}", accuracy=accuracy)
    need(is_float(x.dtype) or kind not in ("L2", "LogSum", "LogSumExp"))
    need(kind != "Prod" or (x.arrays[0].size < 8 > x.arrays[-1].size and x.is_multiple(0.25, 4)))
    need(kind != "Mean" or 0 not in x.least)
    return d.op(
        f"Reduce{kind}",
        x,
        axes=d.one_of(None, *[signed(d, d.axes(x), x.rank)] * 4),
        keepdims=d.maybe(0),
        noop_with_empty_axes=d.maybe(1),
        accuracy=accuracy,
    )


def order(d):
    name = d.one_of("ArgMax", "ArgMin", "TopK", "TopK", "Hardmax")
    x = d.first(name, ranks=RANKS)
    axis = an_axis(d, x)
    need(x.least[axis] and x.holds(lambda array: array == array))
    if name != "TopK":
        return d.op(name, x, axis=axis, keepdims=d.maybe(0), select_last_index=d.maybe(1))
    k = d.rng.randint(0, x.least[axis])
    count = extent(d, x) if d.chance(0.2) else [k]
    return d.op(name, x, k=k, K=count, axis=axis, largest=d.maybe(0), outputs=2)


def cumulative(d):
    x = d.first("CumSum", ranks=RANKS, accuracy=SUM)
    axis = np.array(d.axis(x), d.one_of("int32", "int64"))
    return d.op("CumSum", x, axis=axis, exclusive=d.maybe(1), reverse=d.maybe(1), accuracy=SUM)


def softmax(d):
    name = d.one_of("Softmax", "LogSoftmax")
    # ONNX Runtime's LogSoftmax loses NaN, and the reference evaluator lacks the older definition.
    accuracy = BLEND if name == "LogSoftmax" and d.opset < 13 else MEAN
    x = d.first(name, ranks=RANKS, accuracy=accuracy)
    axis = an_axis(d, x)
    return d.op(name, x, axis=axis if x.rank < 2 else d.maybe(axis), accuracy=accuracy)


def normalization(d):
    kind = d.one_of("Layer", "RMS", "Batch", "Instance", "Group", "Lp", "LRN")
    ranks = {"Instance": [3, 4], "Group": [3, 4], "LRN": [4]}.get(kind, [2, 3, 4])
    x = d.tensor(["float32"], ranks, BLEND, empty=False)
    axis, settings = d.axis(x), {"epsilon": d.one_of(0.01, 0.5), "accuracy": BLEND}

    def weights(*shape):
        return d.operand(shape, x.dtype, BLEND)

    match kind:
        case "LRN":
            settings |= {"alpha": d.maybe(0.5), "beta": d.maybe(0.5), "bias": d.maybe(2.0)}
            return d.op("LRN", x, size=d.one_of(1, 3, 5), **settings)
        case "Lp":
            return d.op("LpNormalization", x, axis=axis, p=d.maybe(1), **settings)
        case "Layer" | "RMS":
            shape = x.shape[axis:]
            operands = [weights(*shape)]
            settings |= {"axis": axis, "B": d.maybe(weights(*shape))}
            settings["outputs"] = d.rng.randint(1, 3) if kind == "Layer" else 1
        case _:
            need(kind != "Group" or d.opset >= 21)
            operands = [weights(x.shape[1]) for _ in range(3 if kind == "Batch" else 2)]
            operands += [d.between(0, 5, x.shape[1:2], x.dtype)] * (kind == "Batch")
            settings["num_groups"] = d.one_of(1, 2, 3)
    return d.op(f"{kind}Normalization", x, *operands, **settings)


def _right_operand(d, x, dtype, accuracy):
    batch = [d.one_of(size, 1) for size in x.shape[:-2]][d.rng.randint(0, 2) :]
    shape = [*batch, x.shape[-1], d.size()] if d.chance(0.85) else [x.shape[-1]]
    return d.operand(shape, dtype, accuracy)


def matmul(d):
    x = d.first("MatMul", ranks=RANKS, accuracy=SUM)
    return d.op("MatMul", x, _right_operand(d, x, x.dtype, SUM), accuracy=SUM)


def gemm(d):
    x, flips = d.first("Gemm", FLOATS, ranks=[2], accuracy=SUM), [d.one_of(0, 1) for _ in "ab"]
    (m, k), n = x.shape[:: 1 - 2 * flips[0]], d.size()
    y = d.operand([k, n][:: 1 - 2 * flips[1]], x.dtype, SUM)
    bias = d.operand(d.one_of((m, n), (n,), (m, 1), (1, n), ()), x.dtype, BLEND)
    settings = {"alpha": d.maybe(d.one_of(2.0, -0.5)), "beta": d.maybe(d.one_of(0.0, 3.0))}
    settings |= {"transA": flips[0], "transB": flips[1], "C": d.one_of(bias, bias, None)}
    return d.op("Gemm", x, y, accuracy=MEAN, **settings)


def einsum(d):
    x = d.tensor(["float32", "float64", "int32", "int64"], RANKS, BLEND)
    sizes = dict(zip("ibZa", x.shape, strict=False))
    terms, operands = ["".join(sizes)], [x]
    for _ in range(d.one_of(0, 1, 1, 1, 2)):
        sizes.setdefault(d.rng.choice("kM"), d.size())
        terms.append("".join(d.rng.choices(list(sizes), k=d.rng.randint(0, 3))))
        operands.append(d.operand([sizes[c] for c in terms[-1]], x.dtype, BLEND))
    letters = sorted(set("".join(terms)))
    result = "->" + "".join(d.rng.sample(letters, d.rng.randint(0, len(letters))))
    equation = ",".join(terms) + d.one_of(result, result, "")
    if "i" in result and all(term.count("i") < 2 for term in terms) and d.chance(0.3):
        equation = equation.replace("i", "...")
    return d.op("Einsum", *operands, equation=equation, accuracy=SUM)


def integer_matmul(d):
    x = d.tensor(_BYTES, [2, 2, 3], empty=False)
    # Without VNNI, ONNX Runtime saturates sums of large products.
    y = _right_operand(d, x, d.rng.choice(_BYTES), CHOICE)
    zeros = d.operand((), x.dtype), d.operand(d.one_of((), y.shape[-1:]), y.dtype)
    need(y.rank == 2 or not zeros[1].rank)
    if d.chance(0.6):
        first, second = map(d.maybe, zeros)
        return d.op("MatMulInteger", x, y, a_zero_point=first, b_zero_point=second)
    half, scales = d.given(np.float32(0.5)), d.between(1, 3, zeros[1].shape, "float32")
    rest = d.given(np.float32(d.one_of(0.5, 4, 64))), d.operand((), x.dtype)
    return d.op("QLinearMatMul", x, half, zeros[0], y, scales, zeros[1], *rest)


def _window(d, x, dilated=True):
    """The attributes of a window that fits `x` once it is padded."""
    kernel, strides, gaps, low, high = [], [], [], [], []
    auto = d.one_of(None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID")
    for size in x.least[2:]:
        taps, gap = d.one_of(1, 2, 3, 3, 4), d.one_of(1, 1, 1, 2) if dilated else 1
        pads = [0, 0] if auto else [d.rng.randrange(taps) for _ in range(2)]
        if (taps - 1) * gap >= size + sum(pads) and auto in (None, "VALID"):
            taps, pads = 1, [0, 0]
        numbers = taps, d.one_of(1, 1, 2, 3), gap, *pads
        for values, number in zip((kernel, strides, gaps, low, high), numbers, strict=True):
            values.append(number)
    settings = {"kernel_shape": kernel, "strides": d.one_of(strides, strides, None)}
    return settings | {"dilations": gaps, "auto_pad": auto, "pads": None if auto else low + high}


def _image(d, dtypes, accuracy):
    return d.tensor(dtypes, [3, 3, 4, 4, 4, 5], accuracy, empty=False)


def convolution(d):
    name = d.one_of("Conv", "Conv", "ConvTranspose", "ConvTranspose", "ConvInteger")
    x = _image(d, _BYTES, EXACT) if name == "ConvInteger" else _image(d, ["float32"], BLEND)
    channels, settings = x.shape[1], _window(d, x)
    need(isinstance(channels, int))
    groups = d.rng.choice([n for n in (1, 1, 2, 3, channels) if channels % n == 0])
    each, kernel = d.one_of(1, 2, 3, 5), settings["kernel_shape"]
    sizes = [channels, each] if name == "ConvTranspose" else [groups * each, channels // groups]
    weights = d.operand([*sizes, *kernel], x.dtype, BLEND, constant=0.7)
    settings |= {"kernel_shape": d.maybe(kernel), "group": groups}
    if name == "ConvInteger":
        settings |= {f"{n}_zero_point": d.maybe(d.operand((), x.dtype)) for n in "xw"}
    if name == "ConvTranspose" and settings["strides"]:
        settings["output_padding"] = d.maybe([d.rng.randrange(n) for n in settings["strides"]])
        # ONNX Runtime's result is too short if the padding that SAME asks for is negative.
        covered = all(map(operator.ge, kernel, settings["strides"]))
        need(covered or settings["auto_pad"] in (None, "VALID"))
    bias = d.maybe(d.operand([groups * each], x.dtype, BLEND))
    return d.op(name, x, weights, B=bias, accuracy=BLEND, **settings)


def pooling(d):
    name = d.one_of("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool")
    accuracy = CHOICE if name == "MaxPool" else BLEND
    x = _image(d, ["float32"] * 4 + list(_BYTES) * (name == "MaxPool"), accuracy)
    if d.chance(0.15):
        return d.op(f"Global{name}", x, p=d.maybe(1), accuracy=accuracy)
    settings = _window(d, x, "dilations" in d.schema(name).attributes)
    settings |= {"count_include_pad": d.maybe(1), "p": d.maybe(d.one_of(1, 3))}
    settings |= {"ceil_mode": None if settings["auto_pad"] else d.maybe(1)}
    outputs = d.one_of(1, 2) if name == "MaxPool" else 1
    return d.op(name, x, storage_order=d.maybe(1), outputs=outputs, accuracy=accuracy, **settings)


def resize(d):
    need(d.opset >= 11)
    x = d.tensor(["float32"], [2, 4, 4], BLEND, empty=False)
    mode, axes = d.one_of("nearest", "nearest", "linear", "cubic"), [x.rank - 2, x.rank - 1]
    coordinates = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    coordinates += ["half_pixel_symmetric"] * (d.opset >= 19)
    named = d.opset >= 18 and d.chance(0.4)
    outer = [] if named else list(x.least[:-2])
    settings = {
        "mode": mode,
        "axes": d.rng.sample(axes, 2) if named else None,
        "coordinate_transformation_mode": d.rng.choice(coordinates),
        "nearest_mode": d.one_of(None, "round_prefer_ceil", "floor", "ceil"),
        "cubic_coeff_a": d.maybe(-0.5),
        "exclude_outside": d.maybe(1) if mode == "cubic" else None,
        "antialias": d.one_of(None, None, 1) if mode != "nearest" else None,
        "roi": np.float32([]) if d.opset < 13 else None,
    }
    if d.chance(0.5):
        factors = [d.one_of(0.5, 0.75, 1, 1.5, 2, 3) for _ in axes]
        settings["scales"] = np.float32([1] * len(outer) + factors)
    else:
        need(named or x.shape[:-2] == x.least[:-2])
        settings["scales"] = settings["roi"]
        settings["sizes"] = outer + [d.rng.randint(1, 9) for _ in axes]
        policy = d.one_of(None, "not_larger", "not_smaller")
        settings["keep_aspect_ratio_policy"] = policy if named else None
    return d.op("Resize", x, accuracy=BLEND, **settings)


def grid_sample(d):
    x = d.tensor(["float32"], [4], BLEND, empty=False)
    shape = [x.shape[0], d.rng.randint(1, 4), d.rng.randint(1, 4), 2]
    grid = d.drawn(shape, lambda sizes: np.float32(d.numbers().integers(-14, 15, sizes) / 8))
    mode = d.one_of("nearest", *("bi" * (d.opset < 20) + name for name in ("linear", "cubic")))
    settings = {"padding_mode": d.one_of(None, "border", "reflection"), "align_corners": d.maybe(1)}
    return d.op("GridSample", x, grid, mode=mode, accuracy=BLEND, **settings)


def recurrence(d):
    name, gates = d.one_of(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    x = d.tensor(["float32"], [3], BLEND, empty=False)
    direction, hidden = d.one_of("forward", "reverse", "bidirectional"), d.rng.randint(1, 4)
    ways, (_, batch, width) = 1 + (direction == "bidirectional"), x.shape
    need(isinstance(width, int))

    def weights(*shape):
        return d.drawn([ways, *shape], lambda n: d.data(n, x.dtype, "plain") / 16, 0.8)

    optional = {
        "B": weights(2 * gates * hidden),
        "sequence_lens": d.between(1, x.least[0] + 1, [batch], "int32"),
        "initial_h": weights(batch, hidden),
        "initial_c": weights(batch, hidden),
        "P": weights(3 * hidden),
        "clip": 0.5,
        "linear_before_reset": 1,
        "input_forget": 1,
    }
    settings = {key: d.maybe(value) for key, value in optional.items()}
    settings |= {"direction": direction, "hidden_size": hidden, "outputs": 2 + (name == "LSTM")}
    operands = x, weights(gates * hidden, width), weights(gates * hidden, hidden)
    return d.op(name, *operands, accuracy=BLEND, **settings)


def attention(d):
    groups, depth, keys = d.one_of(1, 2), d.one_of(2, 4, 5), d.size()
    batch, queries, heads = d.size(), d.size(), groups * d.one_of(1, 2, 3)
    need(d.opset >= 23 and all(np.min(size) for size in (batch, queries, keys)))
    shapes = [heads, queries, depth], [groups, keys, depth], [groups, keys, d.one_of(depth, 3)]
    operands = [d.operand([batch, *shape], "float32", BLEND, constant=0) for shape in shapes]
    mask = d.operand([queries, keys], d.one_of("bool", "float32"), BLEND)
    settings = {"attn_mask": mask, "is_causal": 1, "scale": 0.25, "softcap": 2.0}
    settings = {key: d.maybe(value) for key, value in settings.items()}
    return d.op("Attention", *operands, accuracy=BLEND, **settings)
