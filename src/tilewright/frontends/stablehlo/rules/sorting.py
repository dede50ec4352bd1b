"""Sorts, and top-k under the several names that JAX gives it."""

from collections.abc import Sequence

from tilewright.frontends.library import movement, sorting
from tilewright.frontends.library.tensor import Tensor, conform, typed_block
from tilewright.frontends.stablehlo import sequential
from tilewright.frontends.stablehlo.bodies import Body
from tilewright.frontends.stablehlo.program import Region
from tilewright.frontends.stablehlo.rules.elementwise import ordinal
from tilewright.frontends.stablehlo.scope import Rules, Site
from tilewright.ir.tensor import Sort

rule = Rules()


def _sorted(site: Site, tensors: Sequence[Tensor], axis: int, comparator: Region) -> list[Tensor]:
    tensors = [conform(x, tensors[0].shape) for x in tensors]
    precedes = Body(site, comparator)
    if not precedes.is_scalar:
        return sequential.sort(precedes, tensors, axis)
    dtypes = [x.dtype for x in tensors for _ in range(2)]
    body = typed_block(site.builder, dtypes, precedes)
    values = [x.value for x in tensors]
    results = site.builder.emit(Sort, values, (value.type for value in values), axis, body)
    return [x.with_value(result) for x, result in zip(tensors, results, strict=True)]


@rule("sort")
def _sort(site: Site) -> list[Tensor]:
    axis = site.x.axis(site.node.get("dimension", -1))
    return _sorted(site, site.tensors, axis, site.node.regions[0])


@rule("chlo.top_k @mhlo.topk @stablehlo.dynamic_top_k")
def _top_k(site: Site) -> list[Tensor]:
    if len(site.items) > 1:
        (k,) = site.shape(site.operands[1])
    else:
        k = site.node.get("mhlo.attributes", site.node.attributes)["k"]
    # As in XLA, -0 comes after 0, and a NaN with the sign bit comes last.
    values, positions = sorting.top_k(site.x, k, key=lambda x: ordinal(x) if x.is_float else x)
    return [values, positions.astype(site.node.results[1].shaped.dtype)]


@rule("@ApproxTopK @stablehlo.dynamic_approx_top_k")
def _approximate_top_k(site: Site) -> list[Tensor]:
    """The exact answer meets any recall target."""
    count, options = len(site.node.results), site["mhlo.backend_config"]
    axis = options["reduction_dim"]
    k = site.node.result.shape[axis] or options.get("top_k")
    if k is None:
        (k,) = site.shape(site.operands[2 * count])
    comparator = site.scope.program.functions[site["called_computations"][0]]
    ordered = _sorted(site, site.tensors[:count], axis, comparator)
    return [movement.pad_axis(x, axis, 0, k - x.shape[axis]) for x in ordered]
