"""`reduce`, and the batch normalisations."""

from collections.abc import Sequence

import numpy as np

from tilewright.frontends.library import dtypes, movement, normalization, reductions
from tilewright.frontends.library.creation import full
from tilewright.frontends.library.elementwise import rsqrt
from tilewright.frontends.library.tensor import Tensor, conform, primitive
from tilewright.frontends.stablehlo import sequential
from tilewright.frontends.stablehlo.bodies import Body
from tilewright.frontends.stablehlo.program import Region, Variable
from tilewright.frontends.stablehlo.scope import Rules, Site, lowered
from tilewright.ir.dims import Dim
from tilewright.ir.maps import Map, identity, projection
from tilewright.ir.scalar import Constant

rule = Rules()

_COMBINERS = {
    "add": "add",
    "multiply": "mul",
    "maximum": "max",
    "minimum": "min",
    "and": "and",
    "or": "or",
    "xor": "xor",
}
# JAX's body for argmax and argmin, on (value, position, other value, other position).
_WINS = "or({0}(0,2),NE(0,0))"
_ARG_EXTREME = f"select({_WINS},0,2) select(or({_WINS},and(EQ(0,2),LT(1,3))),1,3)"


def _formula(region: Region) -> str:
    """A short body as nested calls on the positions of its arguments."""
    texts: dict[Variable, str] = {x: str(i) for i, x in enumerate(region.arguments)}
    for node in region.nodes[:12]:
        name = node.get("comparison_direction", node.name.removeprefix("stablehlo."))
        name += "!" * (node.get("compare_type") == "TOTALORDER")
        text = f"{name}({','.join(texts.get(x, '?') for x in node.operands)})"
        texts.update(dict.fromkeys(node.results, text))
    return " ".join(texts.get(result, "?") for result in region.results)


def combiner_of(region: Region) -> str | None:
    """The library's name for a body that is one commutative operation on its two arguments."""
    name, _, operands = _formula(region).partition("(")
    return _COMBINERS.get(name) if operands in ("0,1)", "1,0)") else None


def is_identity(init: Tensor, combiner: str) -> bool:
    op = lowered(init).value.op
    neutral = dtypes.identity_of(combiner, init.dtype)
    return isinstance(op, Constant) and op.value.view(init.dtype) == np.array(neutral, init.dtype)


def fold(
    site: Site,
    region: Region,
    extents: Sequence[Dim],
    inputs: Sequence[tuple[Tensor, Map]],
    inits: Sequence[Tensor],
    kept: Sequence[int],
) -> list[Tensor]:
    """Reduce with the op's body over all loops but `kept`. 16-bit sums and products are f32."""
    types = [result.shaped.dtype for result in site.node.results]
    combiner, count = combiner_of(region), len(inits)
    carried = [dtypes.accumulator(t) if combiner in ("add", "mul") else t for t in types]
    body = Body(site, region)

    def step(_: object, *xs: Tensor) -> list[Tensor]:
        if combiner:
            return [primitive(combiner, xs[1], xs[0].astype(xs[1].dtype))]
        return body(*xs[count:], *xs[:count])

    shape = [extents[loop] for loop in kept]
    starts = [full(site.builder, shape, lowered(x), t) for x, t in zip(inits, carried, strict=True)]
    results = sequential.accumulate(body, extents, inputs, starts, projection(kept), step)
    return [x.astype(dtype) for x, dtype in zip(results, types, strict=True)]


def _arg_extreme(site: Site) -> list[Tensor] | None:
    """The library's form of argmax, which is the one that the passes split and vectorize."""
    formula, axes = _formula(site.node.regions[0]), site["dimensions"]
    largest = formula == _ARG_EXTREME.format("GT")
    if not largest and formula != _ARG_EXTREME.format("LT"):
        return None
    x, positions, start, first = site.operands
    counter = site.scope.producers.get(site.node.operands[1])
    if counter is None or (counter.get("iota_dimension"),) != axes or x.dtype == dtypes.BOOL:
        return None
    if not is_identity(start, "max" if largest else "min") or not is_identity(first, "add"):
        return None
    return list(reductions.arg_extreme(x, axes[0], largest, dtype=positions.dtype))


@rule("reduce")
def _reduce(site: Site) -> list[Tensor]:
    count, x = len(site.node.results), site.x
    inputs = [(conform(y, x.shape), identity(x.rank)) for y in site.tensors[:count]]
    kept = [axis for axis in range(x.rank) if axis not in site["dimensions"]]
    inits = site.operands[count:]
    return _arg_extreme(site) or fold(site, site.node.regions[0], x.shape, inputs, inits, kept)


def _by_feature(site: Site) -> tuple[list[int], list[Tensor]]:
    """The axes that statistics are taken over, and the operands, widened and ready to broadcast."""
    rank, feature = site.x.rank, site["feature_index"]
    operands = [movement.along(x, feature, rank) if x.rank == 1 else x for x in site.tensors]
    return [axis for axis in range(rank) if axis != feature], [x.widened() for x in operands]


def _as_results(site: Site, whole: Tensor, *vectors: Tensor) -> list[Tensor]:
    dtype = site.node.result.dtype
    return [whole.astype(dtype), *(x.reshape((x.size,)).astype(dtype) for x in vectors)]


@rule("batch_norm_inference")
def _batch_norm_inference(site: Site) -> list[Tensor]:
    _, (x, scale, offset, mean, variance) = _by_feature(site)
    return _as_results(site, (x - mean) * (scale * rsqrt(variance + site["epsilon"])) + offset)


@rule("batch_norm_training")
def _batch_norm_training(site: Site) -> list[Tensor]:
    axes, (x, scale, offset) = _by_feature(site)
    centred, mean, variance = normalization.moments(x, axes)
    normal = centred * (scale * rsqrt(variance + site["epsilon"])) + offset
    return _as_results(site, normal, mean, variance)


@rule("batch_norm_grad")
def _batch_norm_grad(site: Site) -> list[Tensor]:
    axes, (x, scale, mean, variance, gradient) = _by_feature(site)
    inverse = rsqrt(variance + site["epsilon"])
    normal = (x - mean) * inverse
    weighted = gradient * normal
    shift, stretch = (reductions.mean(y, axes, keepdims=True) for y in (gradient, weighted))
    sums = (reductions.reduce(y, "add", axes) for y in (weighted, gradient))
    return _as_results(site, scale * inverse * (gradient - shift - normal * stretch), *sums)
