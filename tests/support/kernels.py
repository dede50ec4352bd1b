"""Takes small programs through the pipeline, for tests of kernels, schedules and their code."""

import numpy as np

from tests.support.guards import guarded
from tests.support.programs import assert_close, build_module, ops_of, random_inputs
from tilewright.api.build import Build
from tilewright.frontends.library.tensor import Tensor
from tilewright.ir.interpreter import interpret
from tilewright.ir.kernel import Kernel
from tilewright.ir.tensor import Generic
from tilewright.pipeline import Options
from tilewright.runtime.model import Model
from tilewright.targets import TARGETS, host

V3 = TARGETS["x86-64-v3"]


def library_module(types, function):
    """`function` takes and returns the frontends' tensors."""

    def body(b, *values):
        results = function(*(Tensor(b, x, x.element.dtype()) for x in values))
        return results.value if isinstance(results, Tensor) else [y.value for y in results]

    return build_module(types, body)


def scheduled_kernels(module, target=V3):
    return ops_of(Build(module, Options(target)).scheduled, Kernel)


def stages_of(kernel):
    return [op for op in kernel.body.ops if isinstance(op, Generic)]


def native(module, target=None, disabled=()):
    options = Options(target or host(), disabled=frozenset(disabled))
    return Model(Build(module, options).artifact(), 2)


def check_model(model, module, *size_sets, tolerance=1e-4):
    """The model agrees with the interpreter, and reads nothing past the end of an input."""
    for sizes in size_sets or [None]:
        inputs = random_inputs(module, sizes)
        with np.errstate(all="ignore"):
            expected = interpret(module, inputs)
        assert_close(model.run([guarded(x) for x in inputs]), expected, tolerance, tolerance)
