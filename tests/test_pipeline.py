import sys

import numpy as np
import pytest

from tests.support.contractions import conv
from tests.support.kernels import check_model, library_module, native
from tests.support.programs import build_module, parameter, tensor
from tests.support.structured import apply, matmul
from tilewright import pipeline
from tilewright.errors import InputError
from tilewright.frontends.library.normalization import softmax
from tilewright.frontends.library.tensor import Tensor
from tilewright.ir.dims import Symbol
from tilewright.targets import host


def classifier(b, image):
    rng = np.random.default_rng(0)
    filters, dense = (rng.standard_normal(s, np.float32) / 8 for s in ((8, 3, 3, 3), (128, 20)))
    x = apply(b, "tanh", apply(b, "mulf", conv(b, image, parameter(b, filters, "a"), pad=1), 0.5))
    x = matmul(b, b.reshape(x, [image.shape[0], 128]), parameter(b, dense, "b"))
    return softmax(Tensor(b, x, np.dtype("float32"))).value


@pytest.mark.parametrize(
    "disabled",
    [*([name] for name in sorted(pipeline.OPTIONAL)), sorted(pipeline.OPTIONAL)],
    ids=str,
)
def test_optional_passes_do_not_change_results(disabled):
    module = build_module([tensor(Symbol("n"), 3, 4, 4)], classifier)
    check_model(native(module, disabled=disabled), module)


@pytest.mark.parametrize(
    ("disabled", "stop", "message"),
    [({"vectorize"}, None, "cannot disable 'vectorize'.*cse"), ((), "end", "unknown phase.*fuse")],
)
def test_a_wrong_name_says_what_exists(disabled, stop, message):
    options = pipeline.Options(host(), disabled=frozenset(disabled))
    with pytest.raises(InputError, match=message):
        pipeline.lower(library_module([tensor(3)], softmax), options, stop=stop)


def test_a_chain_may_be_longer_than_the_stack_is_deep():
    def body(b, x):
        for step in range(sys.getrecursionlimit() + 100):
            x = apply(b, "addf", x, 1) if step % 4 else b.reshape(b.transpose(x, [1, 0]), x.shape)
        return x

    module = build_module([tensor(2, 3)], body)
    check_model(native(module), module)
