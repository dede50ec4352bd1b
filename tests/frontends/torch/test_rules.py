"""ATen ops, through the importer and the interpreter, against eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

from tests.support.programs import assert_close
from tilewright.errors import RunError
from tilewright.frontends.torch.decompositions import decompositions
from tilewright.frontends.torch.importer import Importer, name_of
from tilewright.frontends.torch.metadata import as_array
from tilewright.ir.interpreter import interpret
from tilewright.ir.verifier import verify


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


X, IMAGE, HEADS = normal(4, 6), normal(2, 4, 7, 6), normal(2, 4, 5, 3)
ROWS = torch.tensor([3, 0, 3, 1])
INTEGERS = torch.tensor([-7, -3, 2, 5, 9, 100], dtype=torch.int32)
SPECIAL = torch.tensor(
    [[1, torch.nan, -0.0, 2.5, torch.inf, -2.5], [2, 2, -1, -1, 0.5, -torch.inf]]
)


def run(function, *inputs):
    with enable_python_dispatcher():
        traced = make_fx(function, decompositions(), tracing_mode="fake")(*inputs)
        inputs = [x.detach() for x in inputs]
        if any(name_of(node).split(".")[-2:][0].endswith("_") for node in traced.graph.nodes):
            pure = torch.func.functionalize(traced)
            traced = make_fx(pure, decompositions(), tracing_mode="fake")(*inputs)
    graph = traced.graph
    importer = Importer(guarded=False)
    importer.take([(node, None) for node in graph.find_nodes(op="placeholder")])
    importer.run(node for node in graph.nodes if node.op == "call_function")
    assert not importer.refused
    results = tree_leaves(graph.output_node().args)
    module = importer.finish([(importer.value(node), node.name) for node in results])
    verify(module)
    return interpret(module, [as_array(x) for x in inputs])


def check(function, *inputs):
    expected = [as_array(x) for x in tree_leaves(function(*inputs))]
    assert_close(run(function, *inputs), expected, 1e-4, 1e-4)


def each(names, *arguments, owner=torch):
    return lambda *xs: [getattr(owner, name)(*xs, *arguments) for name in names.split()]


FORWARD = {
    "math": (
        each("exp log1p sin atanh erfc rsqrt sigmoid reciprocal sign round trunc abs"),
        SPECIAL,
    ),
    "math on integers": (each("sqrt cos floor neg sign square bitwise_not isinf"), INTEGERS),
    "activations": (
        each("relu6 gelu silu mish elu selu hardswish softplus logsigmoid", owner=F),
        X,
    ),
    "promotion": (
        lambda i, x: (i / 2, i * 0.5, i + x, i.half() * x[0, 0], i > 4.5, i.byte() == 256),
        INTEGERS,
        X,
    ),
    "division": (
        each("floor_divide remainder fmod maximum bitwise_xor"),
        INTEGERS[:, None],
        INTEGERS,
    ),
    "float division": (lambda x: (x // 0.1, x % -0.3, x.div(0.3, rounding_mode="trunc")), X),
    "powers": (
        lambda x, i: (x**2, x**-2, abs(x) ** 1.7, 2**x, i**3, 1 - x, x.add(x, alpha=3)),
        X,
        INTEGERS,
    ),
    "NaN": (
        lambda x: (
            x.clamp(0, 2),
            x.fmax(x.flip(0)),
            x.nan_to_num(),
            x.max(1),
            x.argmin(),
            x.sort(),
        ),
        SPECIAL,
    ),
    "logic": (
        lambda x: ((x > 0) + (x < -1), x.logical_xor(x > 0), x.any(0), (x > -3).all(), x.tril(1)),
        X,
    ),
    "conversion": (
        lambda x: ((x * 9).to(torch.uint8), x.bfloat16(), x.bool(), x.view(torch.int32)),
        X,
    ),
    "creation": (
        lambda x: (torch.arange(5, -2, -1.5), torch.eye(3), x.new_ones(2), torch.linspace(0, 1, 7)),
        X,
    ),
    "views": (
        lambda x: (
            x[-3:, 1::2],
            x[-1],
            x.T.flatten(),
            x.chunk(4, 1),
            x.diagonal(-1),
            x.unfold(1, 3, 2),
        ),
        X,
    ),
    "copies": (
        lambda x: (
            x.repeat(2, 1, 2),
            x.roll(2, 1),
            torch.stack([x, x.int()], 1),
            x[:1].expand(3, 2, 6),
        ),
        X,
    ),
    "padding": (
        lambda x: [F.pad(x, (2, -1, 0, 1), value=3), F.pad(x, (2, 1, 0, 3), "reflect")],
        IMAGE,
    ),
    "reductions": (
        each("sum prod mean amax argmax var std logsumexp cumsum cumprod softmax", 1),
        X,
    ),
    "whole reductions": (each("sum prod mean max min var_mean norm count_nonzero"), X),
    "rank 0": (each("sum amax argmax cumsum softmax sort", 0), X[0, 0]),
    "top-k": (
        lambda x: (x.topk(2, 0), x.topk(3, largest=False), x.sort(stable=True, descending=True)),
        X,
    ),
    "gathers": (
        lambda x, i: (x[i - 2], x[:, i], x[i, i[:, None]], x.gather(1, i[None]), F.embedding(i, x)),
        X,
        ROWS,
    ),
    "split indices": (lambda x, i: (x[:, i, :, i], x[:, i, i], x.index_select(3, i)), IMAGE, ROWS),
    "scatters": (
        lambda x, i: (
            x.index_add(0, i, x),
            x.scatter(1, i[:, None], 2),
            x.index_fill(1, i, 0),
            F.one_hot(i, 5),
        ),
        X,
        ROWS,
    ),
    "scatter reductions": (
        lambda x, i: [
            x.scatter_reduce(0, i[:, None], x * 2, r, include_self=r == "prod")
            for r in ("mean", "prod", "amin")
        ],
        X,
        ROWS,
    ),
    "products": (
        lambda x: (
            x @ x[0],
            x[0] @ x[1],
            torch.addmm(x[0, :4], x, x.T, beta=2, alpha=3),
            x[0].outer(x[1]),
        ),
        X,
    ),
    "resize": (
        lambda x: [F.interpolate(x, (9, 4), mode=m) for m in ("nearest", "bilinear", "bicubic")],
        IMAGE,
    ),
    "inference norm": (lambda x, w: F.batch_norm(x, w, w * w, w, w), IMAGE, normal(4)),
    "oversized window": (
        lambda x: (F.avg_pool2d(x, 900, ceil_mode=True), F.max_pool2d(x, 9, 9, 1, 1, True, True)),
        IMAGE,
    ),
    "counting": (
        lambda x: (
            x.histc(5, -1, 1.5),
            torch.bucketize(x, torch.linspace(-1, 1, 5)),
            x.masked_scatter(x[0] > 0, x * 2),
            torch.cdist(x, x[1:] * 2, 1),
            x.round(decimals=1),
            torch.triu_indices(3, 4, 1),
        ),
        X,
    ),
    "adaptive max pool": (lambda x: F.adaptive_max_pool2d(x, (1, 3)), IMAGE),
    "empty": (lambda x: (x[:0].sum(0), x[:, :0] @ x.T[:0], torch.cat([x, x.new_empty(0)])), X),
}
DIFFERENTIABLE = {
    "linear": (lambda x, w: F.linear(x, w, w[:, 0]) @ x[..., :4, :], IMAGE, X),
    "convolution": (
        lambda x, w: F.conv2d(x, w, w[:, 0, 0, 0], (2, 1), (1, 2), (1, 2), 2),
        IMAGE,
        normal(6, 2, 3, 2),
    ),
    "strided": (lambda x, w: F.conv1d(x, w, stride=3), normal(2, 3, 10), normal(4, 3, 2)),
    "transposed": (
        lambda x, w: F.conv_transpose2d(x, w, None, (2, 3), 1, (1, 0), 2),
        IMAGE,
        normal(4, 3, 3, 2),
    ),
    "max pool": (lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGE),
    "average pool": (
        lambda x: F.avg_pool2d(x, 3, 2, 1, True) + F.avg_pool2d(x, 3, 2, 1, True, False),
        IMAGE,
    ),
    "adaptive pool": (lambda x: F.adaptive_avg_pool2d(x, (1, 3)), IMAGE),
    "layer norm": (
        lambda x, w: F.layer_norm(x, (6,), w[0], w[1]) + F.rms_norm(x, (6,), w[2]),
        IMAGE,
        X,
    ),
    "group norm": (lambda x, w: F.group_norm(x, 2, w[:, 0], w[:, 1]), IMAGE, X),
    "batch norm": (
        lambda x, w: F.batch_norm(x, None, None, w[:, 0], w[:, 1], training=True),
        IMAGE,
        X,
    ),
    "attention": (
        lambda q, k: F.scaled_dot_product_attention(q, k, k * 2, is_causal=True, enable_gqa=True),
        HEADS,
        normal(2, 2, 7, 3),
    ),
    "masked attention": (
        lambda q: F.scaled_dot_product_attention(q, q, q, q[0, 0, :, :1] > 0, scale=0.3),
        HEADS,
    ),
    "loss": (lambda x: F.cross_entropy(x, x.argmin(1), ignore_index=2, label_smoothing=0.1), X),
    "indexing": (lambda x: F.embedding(x.argmax(0), x)[1:, ::2] * x[:, x.argmax(1)][0, 0], X),
    "weight norm": (lambda x, w: torch._weight_norm(x, w[:, :1].clone(), 0), X, X + 1),
    "strided view": (
        lambda x: torch.as_strided_scatter(x, x.as_strided((2, 2), (7, 2)) * 2, (2, 2), (1, 9), 3),
        X,
    ),
    "upsampling": (lambda x: F.interpolate(x, scale_factor=2.0), IMAGE),
}


@pytest.mark.parametrize("name", FORWARD)
def test_agrees_with_eager(name):
    check(*FORWARD[name])


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_agree_with_eager(name):
    function, *inputs = DIFFERENTIABLE[name]

    def with_gradients(*xs):
        y = function(*xs)
        return y, torch.autograd.grad(y.sin().sum(), xs)

    check(with_gradients, *(x.clone().requires_grad_() for x in inputs))


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize(("shape", "mask_type"), [((2, 5), 1), ((5, 5), 0), ((2, 2, 5, 5), 2)])
def test_the_fused_layers_of_torch_nn(norm_first, shape, mask_type):
    def layers(x, mask, *w):
        attention, norms = (6, 2, *w[:4]), (w[3], w[3] * 2, w[3] + 1, -w[3])
        return torch._transformer_encoder_layer_fwd(
            x, *attention, norm_first, norm_first, 1e-5, *norms, *w[2:], *w[2:], mask, mask_type
        ), torch._native_multi_head_attention(x, x, x, *attention, mask, True, True, mask_type)

    mask = (normal(*shape) > 0) & (torch.arange(5) > 0)
    check(layers, normal(2, 5, 6), mask, normal(18, 6), normal(18), normal(6, 6), normal(6))


@pytest.mark.parametrize("bias", [False, True])
@torch.no_grad()
def test_lstm(bias):
    lstm = torch.nn.LSTM(6, 3, 2, bias, batch_first=True, bidirectional=True)

    def function(x, state, *weights):
        return torch.lstm(x, (state, -state), weights, bias, 2, 0, False, True, True)

    check(function, normal(2, 5, 6), normal(4, 2, 3), *(w.detach() for w in lstm.parameters()))


def test_random_ops_have_their_distributions():
    def draws(x):
        return x.clone().uniform_(1, 3), x.clone().normal_(2, 3), torch.bernoulli(x)

    moments = [(x.mean(), x.std()) for x in run(draws, torch.full((20_000,), 0.1))]
    assert moments == [pytest.approx(x, rel=0.1) for x in ((2, 3**-0.5), (2, 3), (0.1, 0.3))]


@pytest.mark.parametrize("function", [lambda x, i: x[i + 1], lambda x, i: F.embedding(i - 1, x)])
def test_an_index_out_of_range_stops_the_run(function):
    with pytest.raises(RunError, match="out of range"):
        run(function, X, ROWS)


def test_an_assertion_stops_the_run():
    with pytest.raises(RunError, match="must be smaller"):
        run(lambda i: F.one_hot(i, 3), ROWS)
