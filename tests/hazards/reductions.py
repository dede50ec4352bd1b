"""Hazards of contractions, reductions and orders."""

import jax.numpy as jnp
import numpy as np
import torch
from jax import lax

from tests.hazards.front_ends import Hazard, generic, normal
from tilewright.ir.types import Scalar


def _reducing(x, body):
    """Along the last axis."""
    loops = "ijk"[: x.ndim]
    return generic(loops, f"{loops}->{loops[:-1]}", body)


def padding_leak(m=5, k=7, n=13, p=3):
    inner = f"tensor<{m}x{n}xf32>"
    return Hazard(
        (normal(m, k) / 4, normal(k, n), np.abs(normal(n, p))),
        lambda x, y, z: np.exp(x @ y) @ z,
        onnx="p = MatMul(x, y) e = Exp(p) r = MatMul(e, z)",
        jax=lambda x, y, z: jnp.exp(x @ y) @ z,
        torch=lambda x, y, z: (x @ y).exp() @ z,
        mlir=f"""%0 = arith.constant dense<0.0> : {inner}
            %p = linalg.matmul ins(%x, %y : $x, $y) outs(%0 : {inner}) -> {inner}
            %e = math.exp %p : {inner}
            %r = linalg.matmul ins(%e, %z : {inner}, $z) outs(%out : $r) -> $r""",
        rtol=1e-4,
    )


def index_in_a_layout(m=9, k=9, n=9):
    mask = """%i = linalg.index 0 : index %j = linalg.index 1 : index
        %above = arith.cmpi sgt, %j, %i : index %zero = arith.constant 0.0 : f32
        %v = arith.select %above, %zero, %a : f32"""
    product = "%p = linalg.matmul ins(%x, %y : $x, $y) outs(%out : $r) -> $r "
    return Hazard(
        (normal(m, k), normal(n, k).T.copy()),
        lambda x, y: np.tril(x @ y),
        onnx="p = MatMul(x, y) r = Trilu<upper=0>(p)",
        jax=lambda x, y: jnp.tril(x @ y),
        torch=lambda x, y: (x @ y).tril(),
        mlir=product + generic("ij", "ij->ij", mask, "p").replace("$p", "$r"),
        atol=1e-4,
    )


def index_in_a_split(n=16):
    body = """%i = linalg.index 0 : index %n = arith.index_cast %i : index to i64
        %term = arith.addi %a, %n : i64 %v = arith.addi %acc, %term : i64"""
    return Hazard(
        (np.zeros(n, np.int64),),
        lambda x: n * (n - 1) // 2,
        onnx="""n = Size(x) zero = Constant<value_int=0>() one = Constant<value_int=1>()
            i = Range(zero, n, one) t = Add(x, i) r = ReduceSum<keepdims=0>(t)""",
        jax=lambda x: (x + jnp.arange(n)).sum(),
        torch=lambda x: (x + torch.arange(n)).sum(),
        mlir=generic("i", "i->", body),
    )


def initial_value(rows=2, n=64):
    x = np.ones((rows, n), np.float32)
    return Hazard(
        (x,),
        lambda x: 2 * x.prod(1),
        onnx="""axes = Constant<value_ints=[1]>() two = Constant<value_float=2.0>()
            p = ReduceProd<keepdims=0>(x, axes) r = Mul(p, two)""",
        jax=lambda x: lax.reduce(x, np.float32(2), lax.mul, [1]),
        torch=lambda x: 2 * x.prod(1),
        mlir=_reducing(x, "%v = arith.mulf %acc, %a : f32"),
        start=2,
    )


def no_commuting(x):
    return Hazard(
        (x,),
        lambda x: 100 - x.sum(),
        onnx="""s = Constant<value_float=100.0>()
            r = Scan<num_scan_inputs=1,
                body=g (float a, float b) => (float c) {c = Sub(a, b)}>(s, x)""",
        jax=lambda x: lax.reduce(x, np.float32(100), lax.sub, [0]),
        mlir=_reducing(x, "%v = arith.subf %acc, %a : f32"),
        start=100,
    )


def row_maximum(x):
    return Hazard(
        (x,),
        lambda x: x.max(-1),
        onnx="axes = Constant<value_ints=[-1]>() r = ReduceMax<keepdims=0>(x, axes)",
        jax=lambda x: x.max(-1),
        torch=lambda x: x.amax(-1),
        mlir=_reducing(x, "%v = arith.maximumf %acc, %a : $e"),
        start=-np.inf,
    )


def product(x, y):
    return Hazard(
        (x, y),
        np.matmul,
        onnx="r = MatMul(x, y)",
        jax=lambda x, y: x @ y,
        torch=torch.matmul,
        mlir="%r = linalg.matmul ins(%x, %y : $x, $y) outs(%out : $r) -> $r",
        rtol=1e-6,
    )


def long_sum(shape, value=1.23456):
    loops = "ij"[: len(shape)]
    return Hazard(
        (np.full(shape, value, np.float32),),
        lambda x: x.sum(0),
        onnx="axes = Constant<value_ints=[0]>() r = ReduceSum<keepdims=0>(x, axes)",
        jax=lambda x: x.sum(0),
        torch=lambda x: x.sum(0),
        mlir=generic(loops, f"{loops}->{loops[1:]}", "%v = arith.addf %acc, %a : f32"),
        rtol=1e-6,
    )


def running_sum(n):
    return Hazard(
        (np.full(n, 1.23456, np.float32),),
        np.cumsum,
        onnx="axis = Constant<value_int=0>() r = CumSum(x, axis)",
        jax=jnp.cumsum,
        torch=lambda x: x.cumsum(0),
        rtol=1e-6,
    )


def top(x, k):
    kept = f"tensor<{k}x{Scalar.of(x.dtype)}>"
    greater = {"f": "cmpf ogt", "i": "cmpi sgt", "u": "cmpi ugt"}[x.dtype.kind]
    return Hazard(
        (x,),
        lambda x: sorted(range(len(x)), key=lambda i: -x[i].item())[:k],
        onnx=f"k = Constant<value_ints=[{k}]>() v, r = TopK(x, k)",
        jax=lambda x: lax.top_k(x, k)[1].astype("int64"),
        torch=lambda x: x.topk(k).indices,
        mlir=f"""%best = tensor.empty() : {kept} %at = tensor.empty() : $r
            %v, %r = iree_linalg_ext.topk dimension(0) ins(%x : $x) outs(%best, %at : {kept}, $r) {{
            ^bb0(%a: $e, %b: $e): %c = arith.{greater}, %a, %b : $e iree_linalg_ext.yield %c : i1
            }} -> {kept}, $r""",
        dtype="int64",
    )


def argmax(x):
    return Hazard(
        (x,),
        np.argmax,
        onnx="r = ArgMax<keepdims=0>(x)",
        jax=jnp.argmax,
        torch=torch.argmax,
        mlir="""%first = arith.constant dense<-1.0e4> : tensor<$e>
            %best, %r = linalg.generic {iterator_types = ["reduction"], indexing_maps = [
                affine_map<(i) -> (i)>, affine_map<(i) -> ()>, affine_map<(i) -> ()>]}
                ins(%x : $x) outs(%first, %out : tensor<$e>, $r) {
            ^bb0(%a: $e, %most: $e, %at: i64):
                %i = linalg.index 0 : index %here = arith.index_cast %i : index to i64
                %more = arith.cmpf ugt, %a, %most : $e %open = arith.cmpf ord, %most, %most : $e
                %take = arith.andi %more, %open : i1
                %v = arith.select %take, %a, %most : $e %w = arith.select %take, %here, %at : i64
                linalg.yield %v, %w : $e, i64
            } -> (tensor<$e>, $r)""",
        dtype="int64",
    )


def byte_product(zero, m=8, k=64, n=32, left=255, right=127):
    def centred(x, y):
        return (x.astype("int32") - zero) @ (y.astype("int32") - zero)

    def widened(x, y):
        return jnp.matmul(x, y, preferred_element_type="int32")

    zeros = f"a = Constant<value=uint8 {{{zero}}}>() b = Constant<value=int8 {{{zero}}}>()"
    body = f"""%zero = arith.constant {zero} : i32
        %p = arith.extui %a : i8 to i32 %q = arith.extsi %b : i8 to i32
        %s = arith.subi %p, %zero : i32 %t = arith.subi %q, %zero : i32
        %st = arith.muli %s, %t : i32 %v = arith.addi %acc, %st : i32"""
    return Hazard(
        (np.full((m, k), left, np.uint8), np.full((k, n), right, np.int8)),
        centred,
        onnx=f"{zeros} r = MatMulInteger(x, y, a, b)" if zero else "r = MatMulInteger(x, y)",
        jax=centred if zero else widened,
        torch=lambda x, y: (x.int() - zero) @ (y.int() - zero),
        mlir=generic("ijk", "ik,kj->ij", body, "xy", ["i8", "i8", "i32"]),
        dtype="int32",
    )
