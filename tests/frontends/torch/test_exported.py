import json
import pickle
import zipfile

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tilewright


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.GELU("tanh"))
        self.register_buffer("steps", torch.arange(4.0), persistent=False)

    def forward(self, image, factor):
        with torch.no_grad():
            shift = self.steps.cos() + torch.tensor([1.0, 2, 3, 4])
        first, second = (self.layers(image).mean((2, 3)) + shift).chunk(2, 1)
        hidden = first.masked_fill(second > 2, -torch.inf).clamp(min=-1)
        return hidden.reshape(image.shape[0] * 2) * factor, second.max(1).indices.to(torch.int32)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    model, path = Network().eval(), tmp_path_factory.mktemp("exported") / "model.PT2"
    sizes = {0: torch.export.Dim("batch", max=6)}, None
    program = torch.export.export(model, (torch.randn(2, 3, 5, 5), 3), dynamic_shapes=sizes)
    with path.open("wb") as file:
        torch.export.save(program, file)
    return model, program, path


@pytest.mark.parametrize("source", [1, 2], ids=["program", "file"])
def test_a_program_serves_its_range_of_sizes(saved, source, monkeypatch):
    for owner, name in ((pickle, "loads"), (torch, "load")):
        monkeypatch.delattr(owner, name)
    ours = tilewright.compile(saved[source])
    for x in (torch.randn(1, 3, 5, 5), torch.randn(5, 3, 5, 5)):
        assert_close(tuple(map(torch.from_numpy, ours(image=x))), saved[0](x, 3))
    with pytest.raises(tilewright.Error, match="to 6"):
        ours(torch.randn(7, 3, 5, 5))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"use_pickle": false', '"use_pickle": true', r"is pickled.*torch\.export\.load"),
        ("torch.ops.aten.cos.default", "torch.save", "unsupported PyTorch op 'torch.save'"),
        ("aten.cos.default", "aten.from_file.default", "unsupported PyTorch op"),
        ('"nodes"', '"knots"', "is damaged"),
    ],
)
def test_files_that_are_refused(saved, tmp_path, old, new, message):
    with zipfile.ZipFile(saved[2]) as good, zipfile.ZipFile(tmp_path / "bad.pt2", "w") as bad:
        for name in good.namelist():
            content = good.read(name)
            if name.endswith(".json"):
                content = json.dumps(json.loads(content)).replace(old, new)
            bad.writestr(name, content)
    with pytest.raises(tilewright.Error, match=message):
        tilewright.compile(tmp_path / "bad.pt2")


def test_an_assertion_on_sizes_is_checked():
    class Thirds(nn.Module):
        def forward(self, x):
            torch._check(x.shape[0] % 3 == 0)
            return x + 1

    sizes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(
        Thirds(),
        (torch.ones(6),),
        dynamic_shapes=sizes,
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    ours = tilewright.compile(program)
    assert ours(torch.ones(9)).tolist() == [2] * 9
    with pytest.raises(tilewright.Error, match="assertion"):
        ours(torch.ones(7))


def test_programs_that_are_refused():
    class Missing(nn.Module):
        def forward(self, x):
            return x.lgamma().kthvalue(1)

    with pytest.raises(tilewright.UnsupportedError, match=r"aten\.lgamma.*aten\.kthvalue"):
        tilewright.compile(torch.export.export(Missing(), (torch.ones(3),)))
    with pytest.raises(tilewright.UnsupportedError, match="changes running_mean"):
        tilewright.compile(torch.export.export(nn.BatchNorm1d(2), (torch.ones(3, 2),)))
