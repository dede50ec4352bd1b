"""A one-layer transformer encoder with BERT's inputs and seeded weights, as an ONNX model."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

VOCABULARY, WIDTH = 200, 48

_TEXT = """
<ir_version: 9, opset_import: ["": 20]>
encoder (int64[batch, length] input_ids, int64[batch, length] attention_mask)
    => (float[batch, length, 48] hidden)
<int64[1] axis = {1}, float lowest = {-1e9}, float zero = {0}> {
    x = Gather(embeddings, input_ids)
    q = MatMul(x, query)
    k = MatMul(x, key)
    v = MatMul(x, value)
    kt = Transpose<perm = [0, 2, 1]>(k)
    scores = MatMul(q, kt)
    visible = Cast<to = 9>(attention_mask)
    penalty = Where(visible, zero, lowest)
    penalties = Unsqueeze(penalty, axis)
    masked = Add(scores, penalties)
    attention = Softmax(masked)
    context = MatMul(attention, v)
    expanded = MatMul(context, up)
    active = Gelu(expanded)
    reduced = MatMul(active, down)
    residual = Add(x, reduced)
    hidden = LayerNormalization(residual, scale)
}
"""


def encoder():
    model, rng = onnx.parser.parse_model(_TEXT), np.random.default_rng(0)
    shapes = dict.fromkeys(("query", "key", "value"), (WIDTH, WIDTH))
    shapes |= {"embeddings": (VOCABULARY, WIDTH), "up": (WIDTH, 100), "down": (100, WIDTH)}
    for name, shape in (*shapes.items(), ("scale", (WIDTH,))):
        array = (rng.standard_normal(shape) * 0.3).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model
