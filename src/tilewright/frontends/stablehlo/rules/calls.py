"""Calls and composites, which are inlined, and the ops that only pass values on."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.frontends.stablehlo.program import Node
from tilewright.frontends.stablehlo.rules import elementwise, sorting
from tilewright.frontends.stablehlo.scope import Item, Rules, Site

rule = Rules()


def _is_known(composite: Node) -> bool:
    """A portable artifact wraps each chlo op in a composite, whose decomposition is slower."""
    name = composite["name"]
    return name.startswith("chlo.") and (name in elementwise.rule or name in sorting.rule)


def callees(node: Node) -> Sequence[str]:
    """The functions that importing `node` reads."""
    if node.name == "func.call":
        return [node["callee"]]
    if node.name == "stablehlo.composite" and not _is_known(node):
        return [node["decomposition"]]
    return tuple(node.get("called_computations", ()))


@rule("func.call composite")
def _call(site: Site) -> Sequence[Item]:
    if names := callees(site.node):
        return site.call(names[0], site.builder, site.items)
    attributes = site.node.get("composite_attributes", {})
    node = replace(site.node, name=site["name"], attributes=attributes, regions=())
    return site.scope.apply(node, site.builder)


@rule(
    """optimization_barrier tensor.cast sdy.sharding_constraint sdy.reshard @Sharding
    @LayoutConstraint @annotate_device_placement"""
)
def _identity(site: Site) -> Sequence[Item]:
    return site.items[: len(site.node.results)]


@rule("tuple")
def _tuple(site: Site) -> Sequence[Item]:
    return [tuple(site.items)]


@rule("get_tuple_element")
def _get_tuple_element(site: Site) -> Sequence[Item]:
    (parts,) = site.items
    assert isinstance(parts, tuple)
    return [parts[site["index"]]]


@rule("create_token after_all")
def _token(_: Site) -> Sequence[Item]:
    return [()]
