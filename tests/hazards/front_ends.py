"""A hazard is one computation, spelled for each front end that can express it."""

from collections.abc import Callable
from dataclasses import dataclass
from string import Template

import jax
import numpy as np
import onnx
import torch

import tilewright
from tests.support.onnx_models import parse
from tilewright.ir.types import Scalar

_NAMES = "xyzw"


@dataclass(frozen=True)
class Hazard:
    inputs: tuple[np.ndarray, ...]
    answer: Callable
    """It uses NumPy alone, and is given floats as f64."""
    onnx: str | None = None
    """Nodes that compute `r` from `x`, `y`, `z` and `w`."""
    jax: Callable | None = None
    torch: Callable | None = None
    mlir: str | None = None
    """Ops that compute `%r` from the inputs and `%out`. `$x` is a type, and `$e` its element."""
    start: float = 0
    """What `%out` is filled with."""
    dtype: str | None = None
    """The result's, if it is not that of the first input."""
    rtol: float = 0
    atol: float = 0
    dynamic: tuple[tuple[int, ...], ...] = ()
    """The dynamic axes of each input, and then of the result. They all have one size."""

    def expected(self):
        wide = (x.astype(float) if x.dtype.kind == "f" else x for x in self.inputs)
        return np.asarray(self.answer(*wide)).astype(self.dtype or self.inputs[0].dtype)

    def signature(self, symbol):
        """The name, shape and type of each input, and then of the result."""
        named = [*zip(_NAMES, self.inputs, strict=False), ("r", self.expected())]
        dynamic = self.dynamic or [()] * len(named)
        return [
            (name, [symbol if axis in axes else n for axis, n in enumerate(x.shape)], x.dtype)
            for (name, x), axes in zip(named, dynamic, strict=True)
        ]


def through_onnx(hazard, **options):
    model = parse(f"hazard () => () {{ {hazard.onnx} }}")
    *inputs, result = (
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(dtype), shape)
        for name, shape, dtype in hazard.signature("n")
    )
    model.graph.input.extend(inputs)
    model.graph.output.append(result)
    return _run(model, hazard.inputs, options)


def through_jax(hazard, **options):
    *inputs, _ = hazard.signature(*jax.export.symbolic_shape("n"))
    with jax.enable_x64():
        types = [jax.ShapeDtypeStruct(shape, dtype) for _, shape, dtype in inputs]
        exported = jax.export.export(jax.jit(hazard.jax))(*types)
    return _run(exported, hazard.inputs, options)


def through_torch(hazard, **options):
    class Program(torch.nn.Module):
        def forward(self, inputs):
            return hazard.torch(*inputs)

    dynamic = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in hazard.dynamic[:-1]]
    examples = list(map(torch.tensor, hazard.inputs))
    exported = torch.export.export(
        Program(), (examples,), dynamic_shapes=(dynamic,) if dynamic else None
    )
    return _run(exported, hazard.inputs, options)


def through_mlir(hazard, passes="", **options):
    """Integers have no sign here, and `%out` is an input if its shape is dynamic."""
    signature, expected = hazard.signature("?"), hazard.expected()
    types = {
        name: f"tensor<{''.join(f'{n}x' for n in shape)}{Scalar.of(dtype)}>"
        for name, shape, dtype in signature
    }
    arguments = [f"%{name}: ${name}" for name, _, _ in signature[:-1]]
    inputs = [x.view(Scalar.of(x.dtype).dtype()) for x in hazard.inputs]
    start, fill = np.array(hazard.start, expected.dtype), ""
    if "?" in types["r"]:
        arguments.append("%out: $r")
        inputs.append(np.full_like(expected, start))
    else:
        fill = f'%out = arith.constant dense<"0x{start.tobytes().hex()}"> : $r'
    text = (
        f"func.func @main({', '.join(arguments)}) -> $r {{ {fill} {hazard.mlir} return %r : $r }}"
    )
    text = Template(text).substitute(types, e=Scalar.of(hazard.inputs[0].dtype))
    return _run(tilewright.run_passes(tilewright.parse(text), passes), inputs, options)


FRONT_ENDS = {
    "onnx": through_onnx,
    "jax": through_jax,
    "torch": through_torch,
    "mlir": through_mlir,
}


def _run(source, inputs, options):
    (result,) = tilewright.compile(source, threads=2, cache=False, **options).run(inputs)
    return result


def generic(loops, maps, body, inputs="x", elements=None):
    """The `linalg.generic` that gives `%r`. Its body turns `%a`, `%b` and `%acc` into `%v`.

    Loops are letters, and so are the maps of the inputs and the result, as in `"ij->i"`.
    """
    *_, kept = indices = maps.replace("->", ",").split(",")
    affine = ", ".join(f"affine_map<({','.join(loops)}) -> ({','.join(m)})>" for m in indices)
    kinds = ", ".join('"parallel"' if loop in kept else '"reduction"' for loop in loops)
    elements = elements or ["$e"] * len(indices)
    names = [*"ab"[: len(inputs)], "acc"]
    arguments = ", ".join(f"%{name}: {e}" for name, e in zip(names, elements, strict=True))
    return f"""%r = linalg.generic {{indexing_maps = [{affine}], iterator_types = [{kinds}]}}
        ins({", ".join(f"%{x}" for x in inputs)} : {", ".join(f"${x}" for x in inputs)})
        outs(%out : $r) {{ ^bb0({arguments}): {body} linalg.yield %v : {elements[-1]} }} -> $r"""


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def floats(*values, dtype=np.float32):
    return np.array(values, dtype)
