"""Turns Dynamo's graph into graphs of ATen ops, and compiles each of those."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
import torch._inductor.config as inductor
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import CompileContext, TracingContext
from torch.fx import Graph, GraphModule, Node

from tilewright.errors import InputError
from tilewright.frontends.torch.decompositions import decompositions
from tilewright.frontends.torch.importer import name_of
from tilewright.pipeline import seldom_collecting
from tilewright.torch.guards import condense_guards
from tilewright.torch.partition import Partition
from tilewright.torch.recorder import record
from tilewright.torch.segment import Segment, Settings
from tilewright.torch.weights import worth_watching

_named: set[str] = set()


class FallbackWarning(UserWarning):
    """An op runs in PyTorch. The rest of its graph is compiled."""


@seldom_collecting()
def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`mode` chooses between Inductor's trade-offs, and has no effect here."""
    given = dict(options or {})
    settings = Settings(
        frozen=bool(given.pop("freezing", inductor.freezing)) and not torch.is_grad_enabled(),
        eager_random=bool(given.pop("fallback_random", inductor.fallback_random)),
        precision="high" if _allows_tf32() else "highest",
        cache=not torch.compiler.config.force_disable_caches,
    )
    if given:
        raise InputError(f"unknown options {sorted(given)}: expected freezing or fallback_random")
    if recording := record(module, example_inputs):
        compiled = _compile_graph(
            settings, recording.graph, recording.weights, recording.attributes
        )
    else:
        compiled = _through_autograd(settings, module, example_inputs)
    if settings.frozen:
        condense_guards(module)
    return compiled


def _through_autograd(settings: Settings, module: GraphModule, inputs: Sequence[Any]) -> Any:
    def boxed(graph: Graph, weights: Collection[Node]) -> Any:
        return make_boxed_func(_compile_graph(settings, graph, weights, {}))

    return aot_autograd(
        fw_compiler=lambda forward, _: boxed(forward.graph, ()),
        inference_compiler=lambda whole, _: boxed(whole.graph, _unchanged_weights(whole.graph)),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
    )(module, inputs)


def _allows_tf32() -> bool:
    """`torch.set_float32_matmul_precision` sets this, and so does the newer interface."""
    mkldnn: Any = torch.backends.mkldnn
    return mkldnn.matmul.fp32_precision in ("tf32", "bf16")


def _unchanged_weights(graph: Graph) -> set[Node]:
    context = TracingContext.try_get()
    if context is None or context.fw_metadata is None:
        return set()
    facts, inputs = context.fw_metadata, graph.find_nodes(op="placeholder")
    return {inputs[i] for i in {*facts.static_input_indices} - {*facts.mutated_inp_runtime_indices}}


def _compile_graph(
    settings: Settings,
    graph: Graph,
    weights: Collection[Node],
    attributes: Mapping[str, torch.Tensor],
) -> Callable[..., Any]:
    """A rule may refuse the form that it meets, so the cut is made again until none does."""
    weights = weights if settings.frozen else worth_watching(graph, weights)
    refused: dict[Node, str] = {}
    while True:
        partition = Partition(graph, refused, settings.eager_random)
        segments = [Segment(part, weights, attributes, settings) for part in partition.parts]
        found = {node: why for segment in segments for node, why in segment.refused.items()}
        if not found:
            break
        refused |= found
    _warn(refused.get(node, name_of(node)) for node in partition.missing)
    return partition.assemble(segments, attributes).forward


def _warn(reasons: Iterable[str]) -> None:
    """A function that compiles again, for other shapes, does not repeat itself."""
    identity = CompileContext.current_compile_id()
    repeated = _named if identity and identity.frame_compile_id else set()
    if fresh := [reason for reason in dict.fromkeys(reasons) if reason not in repeated]:
        _named.update(fresh)
        message = f"Tilewright leaves these ops to PyTorch: {', '.join(fresh)}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
