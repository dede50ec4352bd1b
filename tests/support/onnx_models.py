"""Builds small ONNX models, and checks what they compute against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import tilewright
from tests.support.programs import assert_close
from tilewright.frontends.onnx import import_onnx
from tilewright.ir.interpreter import interpret
from tilewright.ir.verifier import verify
from tilewright.onnx.backend import model_of


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)


def parse(text, opset=20):
    imports = f'["" : {opset}, "com.microsoft" : 1, "local" : 1]'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> {text}")


def interpreted(model, feed):
    module = import_onnx(model)
    verify(module)
    return interpret(module, [feed[port.name] for port in module["main"].inputs])


def compiled(model, feed):
    return tilewright.compile(model, cache=False).run(feed)


def oracle(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def check(model, *feeds, native=False):
    """One import, or one compilation, serves all the feeds."""
    if native:
        run = tilewright.compile(model, cache=False).run
    else:
        run = lambda feed: interpreted(model, feed)  # noqa: E731
    for feed in feeds:
        assert_close(run(feed), oracle(model, feed), rtol=1e-4, atol=1e-4)


def single(op, *operands, opset=20, outputs=1, fed=1, dynamic=(), **attributes):
    """A model of one node and its feed. The first `fed` operands are inputs, the rest weights.

    An operand of None is absent. The `dynamic` axes of the first input are symbols.
    """
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    node = onnx.helper.make_node(op, names, [f"y{i}" for i in range(outputs)], **attributes)
    arrays = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name}
    feed = {name: arrays.pop(name) for name in names[:fed] if name}
    model = model_of(node, feed, arrays, opset)
    for axis in dynamic:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"n{axis}"
    return model, feed


def check_op(op, *operands, native=False, **how):
    check(*single(op, *operands, **how), native=native)
