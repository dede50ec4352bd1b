"""Ops that are a function of scalars, from StableHLO and from chlo."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from tilewright.frontends.library import elementwise as functions
from tilewright.frontends.library.creation import full, full_like
from tilewright.frontends.library.dtypes import DType
from tilewright.frontends.library.movement import unsqueeze
from tilewright.frontends.library.tensor import (
    Tensor,
    compare,
    conform,
    elementwise,
    primitive,
    where,
)
from tilewright.frontends.stablehlo import sequential
from tilewright.frontends.stablehlo.bodies import Body
from tilewright.frontends.stablehlo.reader import read_expansion
from tilewright.frontends.stablehlo.scope import Rules, Site, as_tensor, lowered
from tilewright.ir.maps import identity

rule = Rules()
Function = Callable[..., Tensor]


def apply(site: Site, function: Function) -> Tensor:
    """Operands of rank 0 broadcast. Those of a chlo `broadcast_` op all do, as in NumPy."""
    operands = site.operands
    widest = max(operands, key=lambda x: x.rank)
    if widest.rank == 0:
        return function(*map(lowered, operands))
    if not site.node.name.startswith("chlo.broadcast_"):
        operands = [conform(x, widest.shape) if x.rank else x for x in operands]
    elif axes := site.node.get("broadcast_dimensions"):
        added = [axis for axis in range(widest.rank) if axis not in axes]
        operands = [unsqueeze(x, added) if 0 < x.rank < widest.rank else x for x in operands]
    return elementwise(function, *map(as_tensor, operands))


def integers_like(x: Tensor, kind: str) -> DType:
    """The signed ("i") or unsigned ("u") integers that are as wide as the elements of `x`."""
    return np.dtype(f"{kind}{x.dtype.itemsize}")


def ordinal(x: Tensor) -> Tensor:
    """An integer that orders floats as IEEE's totalOrder does."""
    bits = functions.bitcast(x, integers_like(x, "i"))
    return where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _power(x: Tensor, y: Tensor) -> Tensor:
    if y.unsigned:
        # The IR's exponent is signed. Modulo 2^n, the powers repeat with period 2^(n - 2).
        top = 1 << (8 * y.dtype.itemsize - 1)
        y = where(y >= top, (y ^ top) | (top >> 1), y)
    elif not y.is_float:
        return where(x.equal(0) & (y < 0), 0, primitive("pow", x, y))
    return primitive("pow", x, y)


def _clamp(low: Tensor, x: Tensor, high: Tensor) -> Tensor:
    return functions.minimum(functions.maximum(x, low), high)


_PRIMITIVES = """add:add subtract:sub multiply:mul divide:div remainder:rem maximum:max minimum:min
    and:and or:or xor:xor atan2:atan2 shift_left:shl cosine:cos
    cbrt:cbrt ceil:ceil floor:floor count_leading_zeros:ctlz popcnt:ctpop sine:sin tan:tan tanh:tanh
    exponential:exp exponential_minus_one:expm1 log:log log_plus_one:log1p sqrt:sqrt rsqrt:rsqrt
    round_nearest_afz:round round_nearest_even:roundeven"""
_FUNCTIONS: dict[str, Function] = {
    **{op: partial(primitive, name) for op, name in (x.split(":") for x in _PRIMITIVES.split())},
    **{
        f"chlo.{name}": partial(primitive, name)
        for name in "acos acosh asin asinh atan atanh cosh sinh tan erf erfc".split()
    },
    "@mhlo.erf": functions.erf,
    "@mhlo.tan": partial(primitive, "tan"),
    "abs": abs,
    "negate": operator.neg,
    "not": operator.invert,
    "sign": functions.sign,
    "logistic": functions.sigmoid,
    "power": _power,
    "clamp": _clamp,
    "select": where,
    "shift_right_logical": lambda x, y: x.with_value(x.builder.arith("shrui", x.value, y.value)),
    "shift_right_arithmetic": lambda x, y: x.with_value(x.builder.arith("shrsi", x.value, y.value)),
    "is_finite": lambda x: abs(x) < np.inf,
    "chlo.is_inf": lambda x: abs(x).equal(np.inf),
    "chlo.is_pos_inf": lambda x: x.equal(np.inf),
    "chlo.is_neg_inf": lambda x: x.equal(-np.inf),
    "chlo.square": lambda x: x * x,
    "real chlo.conj": lambda x: x,
}
_BROADCASTING = """add and atan2 divide maximum minimum multiply or power remainder select subtract
    shift_left shift_right_arithmetic shift_right_logical xor"""
_FUNCTIONS |= {f"chlo.broadcast_{name}": _FUNCTIONS[name] for name in _BROADCASTING.split()}

for _names, _function in _FUNCTIONS.items():
    rule(_names)(partial(apply, function=_function))


@rule("imag")
def _imaginary_part(site: Site) -> Tensor:
    return full_like(site.x, 0)


@rule("convert arith.index_cast")
def _convert(site: Site) -> Tensor:
    return site.operands[0].astype(site.node.result.dtype)


@rule("compare chlo.broadcast_compare")
def _compare(site: Site) -> Tensor:
    relation = site["comparison_direction"].lower()
    if site.node.get("compare_type") == "TOTALORDER" and site.operands[0].is_float:
        return apply(site, lambda a, b: compare(relation, ordinal(a), ordinal(b)))
    return apply(site, partial(compare, relation))


@rule("map")
def _map(site: Site) -> Tensor:
    body = Body.of(site)
    if body.is_scalar:
        return apply(site, lambda *elements: body(*elements)[0])
    shape, loops = site.x.shape, identity(site.x.rank)
    inputs = [(conform(x, shape), loops) for x in site.tensors]
    inits = [full(site.builder, shape, 0, site.node.result.dtype)]
    (result,) = sequential.accumulate(
        body, shape, inputs, inits, loops, lambda _, *xs: body(*xs[:-1])
    )
    return result


@rule(
    """chlo.bessel_i1e chlo.digamma chlo.erf_inv chlo.lgamma chlo.mulhi chlo.next_after
    chlo.polygamma chlo.zeta chlo.broadcast_next_after chlo.broadcast_polygamma
    chlo.broadcast_zeta"""
)
def _special_function(site: Site) -> Tensor:
    """StableHLO defines these by expansions, which become the body of one generic."""
    name = site.node.name.replace("broadcast_", "")
    body = Body(site, read_expansion(name, len(site.items), site.node.result))
    return apply(site, lambda *elements: body(*elements)[0])
