"""The `onnx.backend` interface. The module itself can be passed wherever a backend is expected."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from tilewright import api
from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.onnx.signature import declare
from tilewright.frontends.onnx.support import check_support
from tilewright.ir.types import Array

_IR_VERSION = 10
_COMPILE_OPTIONS = frozenset(api.compile.__kwdefaults__ or ())


class Representation(base.BackendRep):
    def __init__(self, model: api.Model) -> None:
        self.model = model
        self._results = base.namedtupledict("Outputs", [spec.name for spec in model.outputs])

    def run(self, inputs: Any, **unused: Any) -> tuple[Any, ...]:
        """Takes one array, a sequence or a mapping. The results can be indexed by name too."""
        if isinstance(inputs, np.ndarray | np.generic):
            inputs = [inputs]
        return self._results(*self.model.run(inputs))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **unused: Any) -> bool:
    """Whether the model's ops and the types of its inputs and outputs are supported."""
    try:
        check_support(model)
        for info in model.graph.input:
            declare(info, "input")
        for info in model.graph.output:
            declare(info, "output")
    except UnsupportedError:
        return False
    return supports_device(device)


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> Representation:
    """Options that `tilewright.compile` knows go to it. Test runners add others of their own."""
    if not supports_device(device):
        raise UnsupportedError(f"expected the device 'CPU', found {device!r}")
    known = {name: value for name, value in options.items() if name in _COMPILE_OPTIONS}
    return Representation(api.compile(model, **known))


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: object = None,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    names = [name for name in node.input if name]
    given = [inputs[name] for name in names] if isinstance(inputs, Mapping) else inputs
    if len(given) != len(names):
        raise InputError(f"the node takes {len(names)} inputs, but got {len(given)}")
    arrays = dict(zip(names, map(np.asarray, given), strict=True))
    return run_model(model_of(node, arrays, {}, opset_version), arrays, device, **options)


def model_of(
    node: onnx.NodeProto,
    inputs: Mapping[str, Array],
    weights: Mapping[str, Array],
    opset: int | None = None,
) -> onnx.ModelProto:
    """A model of one node, whose inputs have the types and shapes of these arrays."""
    graph = helper.make_graph(
        [node],
        node.op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    versions = {node.domain: 1, "": opset or onnx.defs.onnx_opset_version()}
    opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


run = run_model
