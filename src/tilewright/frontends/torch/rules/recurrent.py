"""One direction of one layer of an LSTM, as a loop. PyTorch unrolls its other recurrent layers."""

from typing import Any

from tilewright.errors import UnsupportedError
from tilewright.frontends.library import movement
from tilewright.frontends.library.contractions import einsum
from tilewright.frontends.library.control import for_loop
from tilewright.frontends.library.elementwise import sigmoid, tanh
from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.torch.call import Call, Rules
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim

rule = Rules()


@rule("mkldnn_rnn_layer")
def _lstm(call: Call, *given: Any) -> list[Tensor | None]:
    x, weights, recurrent, bias, recurrent_bias, *states = (x.widened() for x in given[:7])
    backward, _, _, size, _, has_bias, _, batch_first, _ = given[7:]
    if call.wants(3) or batch_first:
        raise UnsupportedError("with gradients")
    length, batch, _ = x.shape
    projected = einsum([x, weights], ["tbf", "gf"], "tbg")
    projected = projected + (bias + recurrent_bias) if has_bias else projected

    def step(builder: Builder, i: Dim, outputs: Tensor, hidden: Tensor, memory: Tensor) -> Any:
        time = length - 1 - i if backward else i
        sums = movement.select(projected.within(builder), 0, time)
        sums = sums + einsum([hidden, recurrent.within(builder)], ["bh", "gh"], "bg")
        admit, forget, candidate, emit = movement.split(sums, 1, [size] * 4)
        memory = sigmoid(forget) * memory + sigmoid(admit) * tanh(candidate)
        hidden = sigmoid(emit) * tanh(memory)
        row = movement.unsqueeze(hidden, [0]).value
        return outputs.with_value(builder.insert(row, outputs.value, (time, 0, 0))), hidden, memory

    outputs = x.with_value(call.builder.empty((length, batch, size), x.value.element))
    outputs, *finals = for_loop(
        length, [outputs, *(s.reshape((batch, size)) for s in states)], step
    )
    return [outputs, *(s.reshape(states[0].shape) for s in finals), None]
