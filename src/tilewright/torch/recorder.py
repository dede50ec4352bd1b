"""Turns a plain inference graph into ATen ops in one pass, several times sooner than AOTAutograd.

Plain means static shapes, no gradients, no change of state, and no write that an input or an
older view could see. AOTAutograd takes any other graph.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import getitem, setitem
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.fx import Graph, GraphModule, Interpreter, Node
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from tilewright.frontends.torch.decompositions import decompositions
from tilewright.frontends.torch.importer import rule_for
from tilewright.frontends.torch.metadata import tensors_in

aten = torch.ops.aten
_HARMLESS = (setitem, torch._C._log_api_usage_once)
_WRITE_BACK = {
    aten.slice.Tensor: aten.slice_scatter.default,
    aten.select.int: aten.select_scatter.default,
}


@dataclass(frozen=True)
class Recording:
    graph: Graph
    attributes: dict[str, torch.Tensor]
    """What its `get_attr` nodes stand for: frozen weights, and what `torch.tensor` has made."""
    weights: set[Node]


class _NotPlainError(BaseException):
    """No `Exception`, so that nothing between the recorder and its caller takes it for a fault."""


def record(module: GraphModule, inputs: Sequence[Any]) -> Recording | None:
    nodes = [node for node in module.graph.nodes if node.op != "output"]
    real = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
    interpreter = Interpreter(module, garbage_collect_values=False)
    stored = {n: interpreter.fetch_attr(n.target) for n in module.graph.find_nodes(op="get_attr")}
    if not _is_plain(nodes, real | stored):
        return None
    recorder = _Recorder()
    fakes = {node: _fake(node) for node in (*stored, *real)}
    taken = {node: recorder.take(fake, stored.get(node)) for node, fake in fakes.items()}
    mode = tensors_in([_fake(node) for node in nodes])[0].fake_mode  # type: ignore[attr-defined]
    try:
        with mode, enable_python_dispatcher(), recorder:
            results = interpreter.run(initial_env=fakes, enable_io_processing=False)
        graph = recorder.finish(results)
    except _NotPlainError:
        return None
    static = (n for n in real if n.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))
    weights = {taken[node] for node in (*stored, *static)}
    return Recording(graph, recorder.attributes, weights)


def _fake(node: Node) -> Any:
    return node.meta.get("example_value")


def _is_plain(nodes: list[Node], given: dict[Node, Any]) -> bool:
    """A node that gives no tensor is there for its effect, as one that turns on autocast is."""
    results = [tensors_in(_fake(node)) for node in nodes if node.target not in _HARMLESS]
    if not results or not all(results) or torch._C._is_any_autocast_enabled():
        return False
    fakes = [x for tensors in results for x in tensors]
    return (
        all(type(x) is FakeTensor and x.layout == torch.strided for x in fakes)
        and not fakes[0].fake_mode.shape_env.var_to_range  # type: ignore[attr-defined]
        and not (torch.is_grad_enabled() and any(x.requires_grad for x in fakes))
        and all(
            type(x) in (torch.Tensor, torch.nn.Parameter) and _form(x) == _form(_fake(node))
            for node, x in given.items()
        )
    )


def _form(x: torch.Tensor) -> object:
    return x.dtype, x.shape, x.stride(), x.storage_offset()


def _storage(x: torch.Tensor) -> int:
    return int(x.untyped_storage()._cdata)


class _Recorder(TorchDispatchMode):
    supports_higher_order_operators = True
    """So that they arrive, and are declined."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.attributes: dict[str, torch.Tensor] = {}
        self._graph = Graph()
        self._nodes: dict[int, Node] = {}
        self._cuts: dict[int, tuple[OpOverload, Any]] = {}
        """The op and the arguments that cut a tensor out of another."""
        # Holding every tensor keeps its identity, and its storage's, from being used again.
        self._sharers: defaultdict[int, list[torch.Tensor]] = defaultdict(list)
        self._foreign: set[int] = set()

    def take(self, fake: torch.Tensor, stored: torch.Tensor | None) -> Node:
        self._foreign.add(_storage(fake))
        name = f"input{len(self._graph.nodes)}"
        if stored is None:
            return self._note(self._graph.placeholder(name), fake)
        self.attributes[name] = stored
        return self._note(self._graph.create_node("get_attr", name), fake)

    def finish(self, results: Any) -> Graph:
        self._graph.output(map_aggregate(results, self._node))
        self._graph.eliminate_dead_code()
        return self._graph

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.prim.device.default:
            return op(*args)
        if op is aten.lift_fresh.default:
            return self._literal(*args)
        if op.namespace not in ("aten", "prims") or torch.Tag.data_dependent_output in op.tags:
            raise _NotPlainError
        if op._schema.is_mutable:
            return self._overwrite(op, args, kwargs)
        if rule_for(op) is None:
            with self:
                result = decompositions().get(op, op.decompose)(*args, **kwargs)
            if result is not NotImplemented:
                return result
        result = op(*args, **kwargs)
        if rule_for(op) is None and not tensors_in(result):
            raise _NotPlainError
        if op in _WRITE_BACK:
            self._cuts[id(result)] = op, args
        given, named = map_aggregate((tuple(args), kwargs), self._node)
        self._note(self._graph.call_function(op, given, dict(named)), result)
        return result

    def _note(self, node: Node, result: Any) -> Node:
        node.meta["val"] = result
        if isinstance(result, torch.Tensor):
            if result.layout != torch.strided:
                raise _NotPlainError
            self._nodes[id(result)] = node
            self._sharers[_storage(result)].append(result)
        elif result is not None:
            for position, part in enumerate(result):
                self._note(self._graph.call_function(getitem, (node, position)), part)
        return node

    def _node(self, argument: Any) -> Any:
        if not isinstance(argument, torch.Tensor):
            return argument
        if id(argument) not in self._nodes:
            raise _NotPlainError
        return self._nodes[id(argument)]

    def _literal(self, real: torch.Tensor) -> Any:
        if isinstance(real, FakeTensor):
            return real
        with unset_fake_temporarily():
            number = real.item() if real.ndim == 0 else None
        if number is None:
            self.take(fake := aten.lift_fresh.default(real), real)
        with self:
            return fake.clone() if number is None else aten.scalar_tensor(number, dtype=real.dtype)

    def _overwrite(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        """`x.add_(y)` is `x = x + y`. A view of `x` that is older than that must not be read."""
        twin, x = _out_of_place(op), args[0]
        if twin is None or not isinstance(x, torch.Tensor) or _storage(x) in self._foreign:
            raise _NotPlainError
        with self:
            result = twin(*args, **kwargs)
        if twin.is_view:
            if self._node(x).target is getitem:
                raise _NotPlainError
            self._node(x).meta["val"] = aten.alias(x)
            op(*args, **kwargs)
            self._cuts.clear()
            self._nodes[id(x)] = self._node(result)
            return x
        if (result.dtype, result.shape) != (x.dtype, x.shape):
            raise _NotPlainError
        self._assign(x, result)
        return x

    def _assign(self, x: torch.Tensor, value: torch.Tensor) -> None:
        """A write to a slice is a write to the whole, from which the slice is then cut again."""
        whole, way = x, []
        while id(whole) in self._cuts:
            part, (cut, (whole, *place)) = whole, self._cuts[id(whole)]
            way.append((part, cut, whole, place))
            with self:
                value = _WRITE_BACK[cut](whole, value, *place)
        if _form(value) != _form(whole):
            raise _NotPlainError
        node = self._node(value)
        for stale in self._sharers[_storage(x)]:
            self._nodes.pop(id(stale), None)
        self._nodes[id(whole)] = node
        for part, cut, parent, place in reversed(way):
            with self:
                self._nodes[id(part)] = self._node(cut(parent, *place))


def _out_of_place(op: OpOverload) -> Any:
    name, overload = op.__name__.split(".")
    if not name.endswith("_"):
        return None
    twin = getattr(getattr(aten, name[:-1], None), overload, None)
    if torch.Tag.inplace_view in op.tags and op is not aten.as_strided_.default:
        return None
    if twin is None or twin._schema.is_mutable:
        return None
    types = ([str(argument.type) for argument in x._schema.arguments] for x in (op, twin))
    return twin if next(types) == next(types) else None
