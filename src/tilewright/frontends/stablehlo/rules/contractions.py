"""Products. Each is one generic that reads its operands in their own layouts."""

from tilewright.errors import ParseError
from tilewright.frontends.library import contractions
from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.stablehlo.scope import Rules, Site

rule = Rules()


@rule("dot_general")
def _dot_general(site: Site) -> Tensor:
    numbers = site["dot_dimension_numbers"]
    contracting, batch = (
        (numbers[f"lhs_{kind}_dimensions"], numbers[f"rhs_{kind}_dimensions"])
        for kind in ("contracting", "batching")
    )
    a, b = site.tensors
    return contractions.dot_general(a, b, contracting, batch, site.node.result.dtype)


@rule("dot")
def _dot(site: Site) -> Tensor:
    a, b = site.tensors
    return contractions.matmul(a, b, site.node.result.dtype)


@rule("einsum unary_einsum")
def _einsum(site: Site) -> Tensor:
    inputs, arrow, output = site["einsum_config"].replace(" ", "").partition("->")
    labels = inputs.split(",")[-len(site.items) :]
    if not arrow or len(labels) != len(site.items):
        raise ParseError(f"expected an equation such as ab,bc->ac, found {site['einsum_config']}")
    return contractions.einsum(site.tensors, labels, output, site.node.result.dtype)
