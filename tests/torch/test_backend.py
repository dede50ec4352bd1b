import copy
import gc
import warnings
import weakref

import numpy as np
import pytest
import torch
import torch._inductor.config
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import tilewright
from tilewright.api import weightless
from tilewright.torch import FallbackWarning, backend, weights
from tilewright.torch.checksum import Watch

pytestmark = pytest.mark.filterwarnings("error::tilewright.torch.FallbackWarning")


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def compilations(monkeypatch):
    """The precision of each module that is compiled."""
    found, original = [], weightless.Weightless.__init__

    def counting(self, module, precision, *options):
        found.append(precision)
        original(self, module, precision, *options)

    monkeypatch.setattr(weightless.Weightless, "__init__", counting)
    return found


def compiled(function, **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def agree(found, expected, **options):
    assert_close(found, expected, **{"rtol": 1e-4, "atol": 1e-4} | options)


def perceptron():
    return nn.Sequential(nn.Linear(96, 128), nn.GELU(), nn.Linear(128, 8)).eval()


def convolutional():
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*layers)


def replace_data(layer):
    layer.weight.data = torch.randn_like(layer.weight)


def swap_two_through_numpy(layer):
    flat = layer.weight.detach().numpy().reshape(-1)
    flat[[100, 101]] = flat[[101, 100]]


@torch.no_grad()
def test_a_changed_weight_is_never_missed(compilations):
    model, x = perceptron(), torch.randn(32, 96)
    function = compiled(model)
    changes = [
        lambda _: None,
        lambda _: model.load_state_dict(perceptron().state_dict()),
        lambda layer: layer.weight.mul_(2),
        lambda layer: layer.weight.data[-1, -1].add_(1),
        lambda layer: layer.bias.data.add_(1),
        lambda layer: setattr(layer, "weight", nn.Parameter(torch.randn_like(layer.weight))),
        replace_data,
        swap_two_through_numpy,
    ]
    for change in changes:
        for layer in (model[0], model[2]):
            change(layer)
            agree(function(x), model(x))
    assert len(compilations) == 1


@torch.no_grad()
def test_unaligned_weights_are_read_where_they_lie():
    """`safetensors` maps some files so."""
    model, x = perceptron(), torch.randn(32, 96)
    for weight in model.parameters():
        memory = bytearray(weight.nbytes + 2)
        moved = torch.frombuffer(memory, dtype=torch.float32, offset=2).view_as(weight)
        weight.data = moved.copy_(weight)
    function = compiled(model)
    for weight in model.parameters():
        weight.data.neg_()
        agree(function(x), model(x))


def test_any_changed_byte_changes_the_checksums():
    array = np.zeros(20_001, np.float32)[1:]
    watch, data = Watch([array]), array.view(np.uint8)
    seen = {watch.checksums(1)}
    for position in range(0, 80_000, 1013):
        data[position] = 128
        seen.add(watch.checksums(1))
        data[position] = 0
    assert len(seen) == 80
    assert watch.checksums(1) in seen


@torch.no_grad()
def test_modules_that_share_a_graph_keep_their_own_weights(compilations):
    models, x = [perceptron(), perceptron()], torch.randn(32, 96)
    function = compiled(lambda model, x: model(x))
    for model in models * 2:
        agree(function(model, x), model(x))
    storage = weakref.ref(model[0].weight.untyped_storage())
    del model, models
    gc.collect()
    assert (len(compilations), storage()) == (1, None)


@torch.no_grad()
@torch._inductor.config.patch(freezing=True)
def test_freezing_reads_no_weight_to_check_it(monkeypatch):
    watched = []
    monkeypatch.setattr(weights, "Watch", lambda arrays: watched.extend(arrays) or Watch(arrays))
    model, x = convolutional().eval(), torch.randn(2, 3, 8, 8)
    model[1].running_var.uniform_(1, 2)
    agree(compiled(model)(x), model(x))
    assert not watched


@torch.no_grad()
def test_a_weight_that_serves_one_row_is_not_watched(monkeypatch):
    watched = []
    monkeypatch.setattr(weights, "Watch", lambda arrays: watched.extend(arrays) or Watch(arrays))
    model, x = perceptron(), torch.randn(32, 96)
    agree(compiled(lambda x: model[2](model[0](x).mean(0)))(x), model[2](model[0](x).mean(0)))
    assert [array.shape for array in watched] == [(128, 96)]


@torch.no_grad()
def test_one_compilation_serves_every_length(compilations):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    positions = torch.randn(50, 16)

    def function(x):
        return layer(x + positions[: x.shape[1]] / x.shape[1] ** 0.5)[:, 1:].flatten(), x.shape[
            1
        ] // 2

    ours = compiled(function, dynamic=True)
    for shape in [(3, 9, 16), (2, 33, 16), (5, 4, 16)]:
        agree(ours(x := torch.randn(shape)), function(x))
    assert len(compilations) == 1


@torch.no_grad()
def test_layouts_are_kept():
    model = convolutional().eval().to(memory_format=torch.channels_last)
    image = torch.randn(2, 3, 8, 6).to(memory_format=torch.channels_last)
    x = torch.randn(6, 8)

    def function(image, gaps, repeated, transposed):
        return model(image), gaps + repeated, transposed * 2

    arguments = image, x[1::2, 2:5], x[0, :3].expand(3, 3), x.T
    agree(compiled(function)(*arguments), function(*arguments), check_stride=True)


@torch.no_grad()
def test_a_transformer_encoder_layer_needs_no_fallback():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    x, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]])
    agree(compiled(layer)(x, None, padding), layer(x, None, padding))


def test_mutation_and_aliasing():
    def function(x):
        x[1:].mul_(2)
        y = x + 1
        return x[0], y, y.T

    x, reference = torch.ones(3, 2), torch.ones(3, 2)
    row, y, view = compiled(function)(x)
    agree((x, row, y, view), (reference, *function(reference)))
    assert (row.data_ptr(), view.data_ptr()) == (x.data_ptr(), y.data_ptr())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@torch.no_grad()
def test_16_bit_floats(dtype):
    model, x = perceptron().to(dtype), torch.randn(32, 96, dtype=dtype)
    agree(compiled(model)(x), model(x), atol=2 * torch.finfo(dtype).eps)


def test_training_follows_eager():
    model = nn.Sequential(convolutional(), nn.Flatten(), nn.Linear(128, 4))
    twin, x, labels = copy.deepcopy(model), torch.randn(8, 3, 8, 8), torch.arange(8) % 4
    runs = []
    for network, forward in ((model, compiled(model)), (twin, twin)):
        optimizer, losses = torch.optim.SGD(network.parameters(), 0.02), []
        for _ in range(10):
            optimizer.zero_grad()
            losses.append(F.cross_entropy(forward(x), labels))
            losses[-1].backward()
            optimizer.step()
        runs.append((losses, network.state_dict(), [p.grad for p in network.parameters()]))
    agree(*runs)
    assert losses[-1] < losses[0] / 2


def test_gradients_with_dynamic_shapes():
    def function(x, w):
        return (x @ w).flatten(0, 1).softmax(0).square().mean()

    ours, w = compiled(function, dynamic=True), torch.randn(4, 6, requires_grad=True)
    for x in (torch.randn(2, 3, 4), torch.randn(5, 7, 4)):
        agree(*(torch.autograd.grad(f(x, w), w) for f in (ours, function)))


def test_dropout_follows_the_seed_and_its_gradient_follows_the_mask():
    function, x = compiled(lambda x: F.dropout(x, 0.25)), torch.ones(4000, requires_grad=True)
    torch.manual_seed(1)
    first, second = function(x), function(x)
    torch.manual_seed(1)
    assert function(x).equal(first)
    assert not second.equal(first)
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    agree(torch.autograd.grad(first.sum(), x)[0], first)


def test_a_missing_op_runs_in_pytorch_with_one_warning(compilations):
    def function(x):
        return torch.fft.rfft(x.exp()).abs().kthvalue(2).values * 2

    ours = compiled(function)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for x in (torch.randn(3, 8), torch.randn(5, 8)):
            agree(ours(x), function(x))
    (message,) = (str(w.message) for w in caught if w.category is FallbackWarning)
    assert "aten._fft_r2c" in message
    assert "aten.kthvalue" in message
    assert len(compilations) == 4


def test_precision_and_threads_follow_pytorch(compilations, monkeypatch):
    function, x, used = compiled(lambda x: x @ x), torch.randn(8, 8), []
    original = tilewright.Model.run_unchecked
    monkeypatch.setattr(
        tilewright.Model, "run_unchecked", lambda m, *xs: used.append(m.threads) or original(m, *xs)
    )
    threads = torch.get_num_threads()
    try:
        function(x)
        torch.set_float32_matmul_precision("high")
        torch.set_num_threads(1)
        function(x)
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.set_num_threads(threads)
    assert (compilations, used) == (["highest", "high"], [threads, 1])
