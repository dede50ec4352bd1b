"""Ops on the bits of their elements."""

import operator
from functools import reduce

import ml_dtypes

from tilewright.frontends.library.dtypes import BOOL, DType, element_of
from tilewright.frontends.library.elementwise import bitcast, is_nan
from tilewright.frontends.library.tensor import Tensor, compute, index, where
from tilewright.frontends.stablehlo.rules.elementwise import apply, integers_like
from tilewright.frontends.stablehlo.scope import Rules, Site
from tilewright.ir.builder import Builder
from tilewright.ir.maps import LOOPS, identity
from tilewright.ir.types import integer

rule = Rules()


def _unsigned(dtype: DType) -> DType:
    element = element_of(dtype)
    return BOOL if dtype == BOOL else integer(element.bits).dtype(unsigned=True)


@rule("bitcast_convert")
def _bitcast_convert(site: Site) -> Tensor:
    """A wide element holds narrow ones along a last axis, the lowest bits first."""
    source, target = site.operands[0].dtype, site.node.result.dtype
    before, after = element_of(source).bits, element_of(target).bits
    if before == after:
        return bitcast(site.operands[0], target)
    x = site.x

    def piece(builder: Builder, element: Tensor) -> Tensor:
        bits = bitcast(element, _unsigned(source))
        bits = bits >> index(builder, LOOPS[x.rank] * after, bits.dtype)
        return bitcast((bits & (2**after - 1)).astype(_unsigned(target)), target)

    def whole(_: Builder, *pieces: Tensor) -> Tensor:
        wide = (bitcast(p, _unsigned(source)).astype(_unsigned(target)) for p in pieces)
        return bitcast(reduce(operator.or_, (p << i * before for i, p in enumerate(wide))), target)

    if before > after:
        return compute(site.builder, (*x.shape, before // after), [(x, identity(x.rank))], piece)
    inputs = [(x, (*identity(x.rank - 1), i)) for i in range(after // before)]
    return compute(site.builder, x.shape[:-1], inputs, whole)


@rule("reduce_precision")
def _reduce_precision(site: Site) -> Tensor:
    """Round the mantissa to even. What the exponent then cannot hold becomes infinite or zero."""
    info = ml_dtypes.finfo(site.node.result.dtype)  # type: ignore[no-untyped-call]
    mantissa, exponent = site["mantissa_bits"], site["exponent_bits"]

    def body(x: Tensor) -> Tensor:
        bits = bitcast(x, integers_like(x, "u"))
        if (dropped := info.nmant - mantissa) > 0:
            bits = bits + ((bits >> dropped) & 1) + (2 ** (dropped - 1) - 1)
            bits = bits >> dropped << dropped
        if exponent < info.nexp:
            all_ones, sign = (2**info.nexp - 1) << info.nmant, bits & 2 ** (info.bits - 1)
            bias, reach = 2 ** (info.nexp - 1) - 1, 2 ** (exponent - 1) - 1
            field = (bits & all_ones) >> info.nmant
            bits = where(field <= bias - reach, sign, bits)
            bits = where(field > bias + reach, sign | all_ones, bits)
        return where(is_nan(x), x, bitcast(bits, x.dtype))

    return apply(site, body)
