"""Hazards of math functions, masks, division and indices."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax

from tests.hazards.front_ends import Hazard, generic, normal


def function(name, x, rtol=1e-6):
    return Hazard(
        (x,),
        getattr(np, name),
        onnx=f"r = {name.title()}(x)",
        jax=getattr(jnp, name),
        torch=getattr(torch, name),
        mlir=f"%r = math.{name} %x : $x",
        rtol=rtol,
    )


def sigmoid(x):
    body = """%one = arith.constant 1.0 : $e %n = arith.negf %a : $e %e = math.exp %n : $e
        %d = arith.addf %one, %e : $e %v = arith.divf %one, %d : $e"""
    return Hazard(
        (x,),
        lambda x: 1 / (1 + np.exp(-x)),
        onnx="r = Sigmoid(x)",
        jax=jax.nn.sigmoid,
        torch=torch.sigmoid,
        mlir=generic("i", "i->i", body),
        rtol=1e-6,
    )


def _softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def softmax(x):
    return Hazard(
        (x,),
        _softmax,
        onnx="r = Softmax(x)",
        jax=jax.nn.softmax,
        torch=lambda x: x.softmax(-1),
        mlir=f"%r = linalg.softmax dimension({x.ndim - 1}) ins(%x : $x) outs(%out : $r) -> $r",
        rtol=1e-5,
    )


def attention(queries=5, keys=300, masked=299):
    mask = np.zeros((2, queries, keys), np.float32)
    mask[..., :masked] = -np.inf
    maps = ", ".join(
        f"affine_map<(b, m, d, t, n) -> ({','.join(indices)})>"
        for indices in ("bmd", "btd", "btn", "", "bmt", "bmn")
    )
    return Hazard(
        (normal(2, queries, 8), normal(2, keys, 8), normal(2, keys, 4), mask),
        lambda q, k, v, mask: _softmax(q @ k.mT + mask) @ v,
        onnx="""t = Transpose<perm=[0, 2, 1]>(y) s = MatMul(x, t) m = Add(s, w) p = Softmax(m)
            r = MatMul(p, z)""",
        jax=lambda q, k, v, mask: jax.nn.softmax(q @ k.mT + mask) @ v,
        torch=lambda *xs: torch.nn.functional.scaled_dot_product_attention(*xs, scale=1),
        mlir=f"""%scale = arith.constant 1.0 : f32
            %r = iree_linalg_ext.attention {{indexing_maps = [{maps}]}}
                ins(%x, %y, %z, %scale, %w : $x, $y, $z, f32, $w) outs(%out : $r) {{
            ^bb0(%score: f32): iree_linalg_ext.yield %score : f32 }} -> $r""",
        atol=1e-5,
    )


def power(x, y):
    return Hazard(
        (x, y),
        np.power,
        onnx="r = Pow(x, y)",
        jax=lax.pow,
        torch=torch.pow,
        mlir="%r = math.powf %x, %y : $x",
        rtol=1e-3,
    )


def division(dtype="int32"):
    least = np.iinfo(dtype).min
    return Hazard(
        (np.array([7, least], dtype), np.array([0, -1], dtype)),
        lambda x, y: [-1, least],
        onnx="r = Div(x, y)",
        jax=lax.div,
        torch=lambda x, y: x.div(y, rounding_mode="trunc"),
        mlir="%r = arith.divsi %x, %y : $x",
    )


def _gathered(x, at):
    numbers = lax.GatherDimensionNumbers((), (0,), (0,))
    return lax.gather(x, at[:, None], numbers, (1,), mode="promise_in_bounds")


def gather(at, length=4):
    body = "%i = arith.index_cast %a : i64 to index %v = tensor.extract %x[%i] : $x"
    return Hazard(
        (normal(length), np.array([at])),
        lambda x, at: x.take(at, mode="clip"),
        onnx="r = Gather(x, y)",
        jax=_gathered,
        torch=lambda x, at: x[at],
        mlir=generic("i", "i->i", body, "y", ["i64", "f32"]),
    )
