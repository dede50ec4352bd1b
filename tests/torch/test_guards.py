from types import SimpleNamespace

import pytest
import torch
import torch._inductor.config
from torch import nn
from torch._guards import TracingContext
from torch.testing import assert_close

from tilewright.torch.guards import condense_guards


class Scale(nn.Module):
    def __init__(self, settings):
        super().__init__()
        self.settings, self.offset = settings, 1.5

    def forward(self, x):
        return x * self.settings.factor + self.offset


class Negated(nn.Linear):
    def forward(self, x):
        return -super().forward(x)


def network():
    settings = SimpleNamespace(factor=2)
    layers = nn.Linear(3, 3), nn.BatchNorm1d(3), Scale(settings), nn.ReLU(), Scale(settings)
    return nn.Sequential(*layers).eval()


def reorder(model):
    model._modules["2"] = model._modules.pop("2")


CHANGES = {
    "mode": lambda m: m[1].train(),
    "number": lambda m: setattr(m[2], "offset", -1.5),
    "weight": lambda m: setattr(m[0], "bias", nn.Parameter(torch.ones(3))),
    "buffer": lambda m: setattr(m[1], "running_mean", torch.ones(3)),
    "layer": lambda m: m.__setitem__(3, nn.Tanh()),
    "appended": lambda m: m.append(nn.Tanh()),
    "order": reorder,
    "forward": lambda m: setattr(m[3], "forward", torch.sin),
    "class": lambda m: setattr(m[0], "__class__", Negated),
    "shared object": lambda m: setattr(m[4].settings, "factor", 3),
    "no longer shared": lambda m: setattr(m[4], "settings", SimpleNamespace(factor=3)),
}


@pytest.fixture
def frozen():
    """A frozen function of a module, and how many guards went from each of its compilations."""
    dropped = []

    def backend(module, _):
        guards = TracingContext.get().guards_context.dynamo_guards
        before = len(guards)
        condense_guards(module)
        dropped.append(before - len(guards))
        return module

    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        yield torch.compile(lambda m, x: m(x), backend=backend, fullgraph=True), dropped


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_inside_a_frozen_module_is_seen(frozen, name):
    (function, dropped), model, x = frozen, network(), torch.randn(4, 3)
    before = function(model, x)
    CHANGES[name](model)
    assert_close(function(model, x), model(x))
    assert not model(x).allclose(before)
    assert dropped[0] > 10


def test_only_a_change_that_matters_compiles_again(frozen):
    (function, dropped), model, x = frozen, network(), torch.randn(4, 3)
    for step in range(3):
        model.train().eval()
        model[2].offset, model[0].note = float("1.5"), step
        function(model, x)
    assert len(dropped) == 1
    assert_close(function(other := network(), x), other(x))
