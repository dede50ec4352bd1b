"""Steps for ONNX's reductions, contractions and windows."""

import numpy as np

from tests.fuzz.drafting import is_float, need
from tests.fuzz.graph import BLEND, EXACT, FLOATS, MEAN, SUM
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


def reduction(d):
    kind, accuracy = d.rng.choice(list(_REDUCTIONS.items()))
    x = d.first(f"Reduce{kind}", accuracy=accuracy)
    need(is_float(x.dtype) or kind not in ("L2", "LogSum", "LogSumExp"))
    need(kind != "Prod" or (x.arrays[0].size < 8 > x.arrays[-1].size and x.is_multiple(0.25, 4)))
    # Integer overflow is not specified, and ONNX Runtime saturates.
    need(is_float(x.dtype) or accuracy is EXACT or accuracy.admits(x))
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
    # ONNX Runtime's LogSoftmax loses NaN, and the reference evaluator does not always settle it.
    accuracy = BLEND if name == "LogSoftmax" else MEAN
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


def right_operand(d, x, dtype, accuracy):
    batch = [d.one_of(size, 1) for size in x.shape[:-2]][d.rng.randint(0, 2) :]
    shape = [*batch, x.shape[-1], d.size()] if d.chance(0.85) else [x.shape[-1]]
    return d.operand(shape, dtype, accuracy)


def matmul(d):
    x = d.first("MatMul", ranks=RANKS, accuracy=SUM)
    return d.op("MatMul", x, right_operand(d, x, x.dtype, SUM), accuracy=SUM)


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
