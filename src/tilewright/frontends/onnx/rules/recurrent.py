"""RNN, GRU and LSTM. The inputs of all steps are projected at once, ahead of the loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.frontends.library import creation, movement
from tilewright.frontends.library import elementwise as math_ops
from tilewright.frontends.library.contractions import einsum
from tilewright.frontends.library.control import for_loop
from tilewright.frontends.library.dtypes import INT64
from tilewright.frontends.library.reductions import require_all
from tilewright.frontends.library.tensor import Tensor, conform, where
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.frontends.onnx.rules.activations import Activation, activation
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim

RULES = Rules()


def _activations(node: Node, defaults: Sequence[str]) -> list[Activation]:
    alphas, betas = (iter(node.get(f"activation_{name}", ())) for name in ("alpha", "beta"))
    return [activation(name, alphas, betas) for name in node.get("activations") or defaults]


@dataclass(frozen=True)
class _Cell:
    """One direction's weights. `recurrent` is gates x hidden x hidden."""

    node: Node
    recurrent: Tensor
    extra: Tensor | None
    """An LSTM's peepholes, or the bias that a GRU applies under its reset gate."""
    activations: Sequence[Activation]

    def project(self, state: Tensor, first: int, count: int) -> list[Tensor]:
        weights = movement.narrow(self.recurrent, 0, first, count).within(state.builder)
        product = einsum([state, movement.merge_axes(weights, 0, 2)], ["bh", "gh"], "bg")
        return _gates(product, count)

    def activate(self, which: int, x: Tensor) -> Tensor:
        limit = self.node.get("clip")
        return self.activations[which](x if limit is None else math_ops.clip(x, -limit, limit))


def _gates(x: Tensor, count: int) -> list[Tensor]:
    return movement.split(x, -1, [x.shape[-1] // count] * count)


def _rnn(cell: _Cell, x: Sequence[Tensor], hidden: Tensor) -> list[Tensor]:
    return [cell.activate(0, x[0] + cell.project(hidden, 0, 1)[0])]


def _gru(cell: _Cell, x: Sequence[Tensor], hidden: Tensor) -> list[Tensor]:
    linear_first = cell.node.get("linear_before_reset")
    h = cell.project(hidden, 0, 3 if linear_first else 2)
    update, reset = (cell.activate(0, x[i] + h[i]) for i in (0, 1))
    if not linear_first:
        (recalled,) = cell.project(reset * hidden, 2, 1)
    else:
        recalled = reset * (
            h[2] if cell.extra is None else h[2] + cell.extra.within(hidden.builder)
        )
    return [(1 - update) * cell.activate(1, x[2] + recalled) + update * hidden]


def _lstm(cell: _Cell, x: Sequence[Tensor], hidden: Tensor, memory: Tensor) -> list[Tensor]:
    sums = [a + b for a, b in zip(x, cell.project(hidden, 0, 4), strict=True)]
    peepholes = None if cell.extra is None else _gates(cell.extra.within(hidden.builder), 3)

    def gate(i: int, memory: Tensor) -> Tensor:
        return cell.activate(0, sums[i] if peepholes is None else sums[i] + memory * peepholes[i])

    admit = gate(0, memory)
    forget = 1 - admit if cell.node.get("input_forget") else gate(2, memory)
    memory = forget * memory + admit * cell.activate(1, sums[3])
    return [gate(1, memory) * cell.activations[2](memory), memory]


# The step, and the numbers of gates and of states, with the default activations.
_KINDS: dict[str, tuple[Callable[..., list[Tensor]], int, int, list[str]]] = {
    "RNN": (_rnn, 1, 1, ["Tanh"]),
    "GRU": (_gru, 3, 1, ["Sigmoid", "Tanh"]),
    "LSTM": (_lstm, 4, 2, ["Sigmoid", "Tanh", "Tanh"]),
}


@RULES.add(*_KINDS)
def recurrent(node: Node) -> tuple[Tensor, ...]:
    ways = node.choice(
        "direction", {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    )
    defaults = _KINDS[node.op][3]
    activations, count = _activations(node, defaults * len(ways)), len(defaults)
    directions = [
        _run_direction(node, i, len(ways), backward, activations[i * count : (i + 1) * count])
        for i, backward in enumerate(ways)
    ]
    outputs, *finals = (movement.stack(parts, -3) for parts in zip(*directions, strict=True))
    if node.get("layout"):
        outputs, finals = outputs.transpose((2, 0, 1, 3)), [x.transpose((1, 0, 2)) for x in finals]
    return tuple(x.astype(node[0].dtype) for x in (outputs, *finals))


def _run_direction(
    node: Node, direction: int, directions: int, backward: bool, activations: Sequence[Activation]
) -> list[Tensor]:
    """The hidden state of every step, and the final states."""
    step, gates, states, _ = _KINDS[node.op]

    def time_major(x: Tensor) -> Tensor:
        return x.transpose((1, 0, 2)) if node.get("layout") else x

    def part(x: Tensor, *shape: Dim) -> Tensor:
        return movement.select(conform(x.widened(), (directions, *shape)), 0, direction)

    x, size = time_major(node[0].widened()), node[2].shape[-1]
    length, batch, features = x.shape
    projected = einsum([x, part(node[1], gates * size, features)], ["tbf", "gf"], "tbg")
    extra = None if node.optional(7) is None else part(node[7], 3 * size)
    if node.optional(3) is not None:
        bias, recurrent_bias = _gates(part(node[3], 2 * gates * size), 2)
        if node.get("linear_before_reset"):
            recurrent_bias, extra = movement.split(recurrent_bias, 0, [2 * size, size])
            recurrent_bias = movement.pad_axis(recurrent_bias, 0, 0, size)
        projected = projected + (bias + recurrent_bias)
    weights = part(node[2], gates * size, size).reshape((gates, size, size))
    cell = _Cell(node, weights, extra, activations)
    zeros = creation.full(node.builder, (batch, size), 0, x.dtype)
    inits = [
        zeros if node.optional(i) is None else part(time_major(node[i]), batch, size)
        for i in range(5, 5 + states)
    ]
    if (lengths := node.optional(4)) is not None:
        lengths = conform(lengths, (batch,), "batch sizes").astype(INT64).reshape((batch, 1))
        valid = (lengths >= 0) & (lengths <= creation.from_dims(node.builder, [length]))
        require_all(valid, "a sequence length is out of range")

    def turn(builder: Builder, i: Dim, outputs: Tensor, *old: Tensor) -> list[Tensor]:
        time = length - 1 - i if backward else i
        new = step(cell, _gates(movement.select(projected.within(builder), 0, time), gates), *old)
        output = new[0]
        if lengths is not None:
            running = creation.from_dims(builder, [time]) < lengths.within(builder)
            output = where(running, output, 0)
            new = [where(running, a, b) for a, b in zip(new, old, strict=True)]
        row = movement.unsqueeze(output, [0]).value
        return [outputs.with_value(builder.insert(row, outputs.value, (time, 0, 0))), *new]

    outputs = x.with_value(node.builder.empty((length, batch, size), x.value.element))
    return for_loop(length, [outputs, *inits], turn)
