"""Custom calls that assert: JAX's on symbolic shapes, and those of StableHLO's test programs."""

from collections.abc import Callable

from tilewright.frontends.library.dtypes import FLOAT64, INT64, UINT64
from tilewright.frontends.library.elementwise import is_nan
from tilewright.frontends.library.reductions import require_all
from tilewright.frontends.library.tensor import Tensor, conform, elementwise, where
from tilewright.frontends.stablehlo.rules.elementwise import ordinal
from tilewright.frontends.stablehlo.scope import Rules, Site, lowered
from tilewright.ir.control import Assert

rule = Rules()


@rule("@shape_assertion")
def _shape_assertion(site: Site) -> list[Tensor]:
    holds, *values = site.operands
    message = site["error_message"]
    for position, value in enumerate(values):
        message = message.replace(f"{{{position}}}", str(site.integers(value)[0]))
    site.builder.emit(Assert, (lowered(holds).value,), (), message)
    return []


def _expect(site: Site, near: Callable[[Tensor, Tensor], Tensor]) -> list[Tensor]:
    def agree(a: Tensor, b: Tensor) -> Tensor:
        return a.equal(b) | (is_nan(a) & is_nan(b)) | near(a, b) if a.is_float else a.equal(b)

    found, expected = site.tensors
    holds = elementwise(agree, found, conform(expected, found.shape))
    require_all(holds, f"{site['call_target_name']} does not hold")
    return []


def _within_three_ulp(a: Tensor, b: Tensor) -> Tensor:
    first, second = (ordinal(x).astype(INT64) for x in (a, b))
    distance = where(first > second, first - second, second - first).astype(UINT64)
    return (distance <= 3) & (abs(a) < float("inf")) & (abs(b) < float("inf"))


def _within_a_thousandth(a: Tensor, b: Tensor) -> Tensor:
    return abs(a.astype(FLOAT64) - b.astype(FLOAT64)) <= 1e-3


rule("@check.expect_eq")(lambda site: _expect(site, Tensor.equal))
rule("@check.expect_close")(lambda site: _expect(site, _within_three_ulp))
rule("@check.expect_almost_eq")(lambda site: _expect(site, _within_a_thousandth))
