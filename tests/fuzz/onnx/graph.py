"""An ONNX graph under construction, whose values come from ONNX Runtime."""

import contextlib
import copy
import warnings
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from tests.fuzz.drafting import DoesNotFit, need
from tests.fuzz.graph import ALL, EXACT, FUNCTION, Graph, Tensor, differs
from tests.support.onnx_models import interpreted, oracle

_OPSETS = (7, 9, 10, 11, 12, 13, 13, 14, 16, 17, 18, 18, 19, 20, 21, 22, 23, 24, 25)
_REFUSALS = (
    errors.Fail,
    errors.InvalidArgument,
    errors.InvalidGraph,
    errors.NotImplemented,
    errors.RuntimeException,
)
BYTES = ("uint8", "int8")
_SPELLINGS = {"float32": "float", "float64": "double"}
onnxruntime.set_default_logger_severity(4)


class Op(NamedTuple):
    name: str
    attributes: dict
    outputs: int = 1
    domain: str = ""

    def node(self, inputs, outputs):
        node = helper.make_node(self.name, inputs, outputs, domain=self.domain)
        for name, value in self.attributes.items():
            empty = onnx.AttributeProto.INTS if isinstance(value, list) and not value else None
            node.attribute.append(helper.make_attribute(name, value, attr_type=empty))
        return node


class OnnxGraph(Graph):
    def __init__(self, case, arbitrate=False):
        """With `arbitrate`, the specification's own evaluator may overrule ONNX Runtime."""
        super().__init__(case)
        self.opset, self.named_sizes = self.rng.choice(_OPSETS), self.chance(0.8)
        self._arbitrate, self.overruled = arbitrate, set()

    def schema(self, name):
        need(onnx.defs.has(name, self.opset))
        return onnx.defs.get_schema(name, self.opset)

    def first(self, name, dtypes=ALL, **wishes):
        """A tensor of a type that the op takes as its first input."""
        allowed = self.schema(name).inputs[0].types
        dtypes = [t for t in dtypes if f"tensor({_SPELLINGS.get(t, t)})" in allowed]
        return self.tensor(dtypes, **wishes)

    def op(self, name, *operands, accuracy=EXACT, outputs=1, **settings):
        """Each setting is an attribute, an input or left out, as the opset has it."""
        schema, operands, attributes = self.schema(name), list(operands), {}
        inputs = [formal.name for formal in schema.inputs]
        for key, value in settings.items():
            if value is not None and key in schema.attributes:
                need(not isinstance(value, Tensor))
                plain = isinstance(value, np.ndarray | np.generic)
                attributes[key] = value.tolist() if plain else value
            elif value is not None and key in inputs:
                if not isinstance(value, Tensor):
                    array = np.asarray(value, getattr(value, "dtype", np.int64))
                    value = self.given(array, fed=self.chance(0.12))
                operands += [None] * (inputs.index(key) + 1 - len(operands))
                operands[inputs.index(key)] = value
        return self.apply(Op(name, attributes, outputs), operands, accuracy)

    def value(self, name, *operands, **settings):
        return self.op(name, *operands, **settings)[0]

    def maybe(self, value):
        """None half of the time, which leaves a setting at its default."""
        return value if self.chance(0.5) else None

    def title(self, op):
        return op.name

    def evaluate(self, op, arrays):
        names = ["" if x is None else f"x{i}" for i, x in enumerate(arrays)]
        feed = {name: x for name, x in zip(names, arrays, strict=True) if name}
        results = [f"y{i}" for i in range(op.outputs)]

        def alone(op):
            return self._model(
                [op.node(names, results)],
                [declared(name, x.dtype, x.shape) for name, x in feed.items()],
                map(helper.make_empty_tensor_value_info, results),
            )

        try:
            theirs = oracle(alone(_with_explicit_padding(op, arrays)), feed)
        except _REFUSALS:
            raise DoesNotFit from None
        if self._arbitrate and (specified := _overruling(alone(op), feed, theirs)):
            self.overruled.add(op.name)
            return specified
        return theirs

    def model(self):
        def declare(x):
            sizes = (n if isinstance(n, int) else self._symbol(n) for n in x.shape)
            return declared(x.name, x.dtype, list(sizes))

        nodes = [
            op.node([x.name if x else "" for x in operands], [y.name for y in results])
            for op, operands, results in self.nodes
        ]
        outputs = [declared(y.name, y.dtype, [None] * y.rank) for y in self.outputs]
        weights = [numpy_helper.from_array(x.arrays[0], x.name) for x in self.constants]
        return self._model(nodes, map(declare, self.inputs), outputs, weights)

    def _symbol(self, size):
        return "n{}_{}".format(*size) if self.named_sizes else None

    def _model(self, nodes, inputs, outputs, weights=()):
        graph = helper.make_graph(nodes, "random", list(inputs), list(outputs), weights)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def declared(name, dtype, shape):
    return helper.make_tensor_value_info(name, code_of(dtype), shape)


def _with_explicit_padding(op, arrays):
    """ONNX Runtime's automatic padding leaves out dilations, so it is given the specified pads."""
    attributes = dict(op.attributes)
    if op.name == "ConvTranspose" or not (mode := attributes.pop("auto_pad", "")).startswith(
        "SAME"
    ):
        return op
    kernel = attributes.get("kernel_shape") or arrays[1].shape[2:]
    strides, gaps = (attributes.get(key, [1] * len(kernel)) for key in ("strides", "dilations"))
    totals = [
        max((size - 1) // stride * stride + (taps - 1) * gap + 1 - size, 0)
        for size, taps, stride, gap in zip(arrays[0].shape[2:], kernel, strides, gaps, strict=True)
    ]
    less, more = [n // 2 for n in totals], [n - n // 2 for n in totals]
    pads = less + more if mode == "SAME_UPPER" else more + less
    return op._replace(attributes=attributes | {"pads": pads})


def _overruling(model, feed, theirs):
    """The reference evaluator's results, if it sides with Tilewright against ONNX Runtime."""
    # As weights, the inputs leave no axis to be decided in the run.
    fixed = copy.deepcopy(model)
    fixed.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in feed.items())
    # The evaluator lacks many cases, and has no one way to say so.
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        if not _agree(ours := interpreted(fixed, {}), theirs):
            specified = list(map(np.asarray, ReferenceEvaluator(model).run(None, feed)))
            return specified if _agree(ours, specified) else None
    return None


def _agree(found, expected):
    pairs = zip(found, expected, strict=True)
    return not any(differs(x, y, FUNCTION) for x, y in pairs)
