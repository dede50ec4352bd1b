"""Workloads that are built as ONNX graphs: narrow weights, and a very long graph."""

from functools import partial, reduce
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.workload import OPSET, Workload, as_module, cached, random_inputs

DEPTH, WIDTH = 4096, 11008
BLOCK = 128
INT8_ACTIVATIONS = 4
HIDDEN = 64


def _write_product(storage: str, rows: int, rounded: bool, path: Path) -> None:
    import onnx
    from onnx import helper, numpy_helper

    rng = np.random.default_rng(0)
    weights: dict[str, Any]
    if storage.endswith("-bit"):
        bits = int(storage[0])
        blocks = (WIDTH, DEPTH // BLOCK)
        weights = {
            "w": rng.integers(0, 256, (*blocks, BLOCK * bits // 8), np.uint8),
            "scales": rng.random(blocks, np.float32),
        }
        sizes: dict[str, Any] = {"K": DEPTH, "N": WIDTH, "bits": bits, "block_size": BLOCK}
        sizes["accuracy_level"] = INT8_ACTIVATIONS if rounded else 0
        nodes = [
            helper.make_node("MatMulNBits", ["x", *weights], ["y"], domain="com.microsoft", **sizes)
        ]
    else:
        dtype = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}[storage]
        weights = random_inputs({"w": (DEPTH, WIDTH)}, dtype)
        nodes = [
            helper.make_node("Cast", ["w"], ["wide"], to=onnx.TensorProto.FLOAT),
            helper.make_node("MatMul", ["x", "wide"], ["y"]),
        ]
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (rows, size))
        for name, size in (("x", DEPTH), ("y", WIDTH))
    )
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "product", [x], [y], tensors)
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def _product(storage: str, rows: int = 1, rounded: bool = False) -> Workload:
    """If `rounded`, the model allows an engine to round its activations to 8 bits."""
    name = f"weights_{storage}_{rows}" + "_rounded" * rounded
    return Workload(
        name,
        f"{rows}×{DEPTH}×{WIDTH}, {storage} weights" + ", ORT in int8" * rounded,
        partial(random_inputs, {"x": (rows, DEPTH)}),
        source=partial(cached, f"{name}.onnx", partial(_write_product, storage, rows, rounded)),
    )


NARROW_WEIGHTS = tuple(map(_product, ("f32", "f16", "bf16", "4-bit")))
ROUNDED_ACTIVATIONS = tuple(_product(storage, rounded=True) for storage in ("8-bit", "4-bit"))
"""ONNX Runtime's fastest forms. For 8-bit weights it has no other kernel."""
MANY_ROWS = tuple(_product(storage, 64) for storage in ("f32", "f16", "4-bit"))


def _narrow_encoder() -> Any:
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.BertConfig(
        hidden_size=HIDDEN,
        num_attention_heads=4,
        intermediate_size=4 * HIDDEN,
        attn_implementation="eager",
    )
    return as_module(lambda encoder, x: encoder(x)[0], transformers.BertModel(config).encoder)


def _write_chain(link: Workload, count: int, path: Path) -> None:
    import onnx
    from onnx import compose

    def join(first: onnx.ModelProto, second: onnx.ModelProto) -> onnx.ModelProto:
        ends = first.graph.output[0].name, second.graph.input[0].name
        return compose.merge_models(first, second, [ends])

    model = onnx.load(link.onnx())
    copies = (compose.add_prefix(model, f"copy{i}/") for i in range(1, count))
    onnx.save(reduce(join, copies, model), path)


_hidden = partial(random_inputs, {"hidden": (1, 128, HIDDEN)})
_SHORT = Workload("layers12", f"12 BERT layers of width {HIDDEN}", _hidden, _narrow_encoder)
GRAPH_LENGTHS = (
    _SHORT,
    Workload(
        "layers120",
        f"120 BERT layers of width {HIDDEN}",
        _hidden,
        source=partial(cached, "layers120.onnx", partial(_write_chain, _SHORT, 10)),
    ),
)
