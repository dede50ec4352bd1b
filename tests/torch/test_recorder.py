import pytest
import torch
import torch.nn.functional as F
from torch.fx import GraphModule
from torch.testing import assert_close

from tilewright.torch.recorder import record


def in_place(x):
    y = F.linear(x[None], x)
    y += 1
    return F.hardswish(y.relu_(), inplace=True) * torch.tensor(0.5) + torch.tensor([1.0, 2, 3, 4])


def slices(x):
    y = x.clone()
    y[1:, 2] += x[:3, 0]
    y[0] = 7
    row = y[2]
    row.mul_(2)
    return y, row


def pooled(x):
    image = (x + 1).view(1, 2, 2, 4).permute(0, 3, 1, 2)
    return F.adaptive_avg_pool2d(image, 1).flatten(1)


def older_view(x):
    y = x + 1
    view = y.T
    y.add_(1)
    return view * 2


def other_view(x):
    y = x + 1
    y.T[0].add_(1)
    return y


def autocast(x):
    with torch.autocast("cpu"):
        return x @ x


PLAIN = [in_place, slices, pooled]
OTHERS = [older_view, other_view, autocast, lambda x: x[0].add_(1) * 2]


@pytest.mark.parametrize("function", PLAIN + OTHERS)
def test_a_graph_is_recorded_faithfully_or_not_at_all(function):
    recordings = []

    def backend(module, inputs):
        recordings.append(found := record(module, inputs))
        return GraphModule(found.attributes, found.graph) if found else module

    x = torch.arange(16.0).view(4, 4) / 9 - 1
    torch.compiler.reset()
    found = torch.compile(function, backend=backend, fullgraph=True)(x.clone())
    assert_close(found, function(x))
    assert [recording is not None for recording in recordings] == [function in PLAIN]
