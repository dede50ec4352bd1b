import numpy as np
import pytest

from tests.support.onnx_models import check_op, floats

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"clip": 0.8}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1}),
    ],
)
def test_sequences_of_different_lengths(op, attributes, direction):
    ways, size = 1 + (direction == "bidirectional"), 5 * GATES[op]
    weights = floats(ways, size, 4), floats(ways, size, 5) / 2, floats(ways, 2 * size)
    operands = [floats(6, 3, 4), *weights, np.int32([6, 1, 4]), floats(ways, 3, 5)]
    if op == "LSTM":
        operands += [floats(ways, 3, 5, seed=1), floats(ways, 15, seed=1)]
    how = {"hidden_size": 5, "direction": direction, "outputs": 2 + (op == "LSTM"), **attributes}
    check_op(op, *operands, dynamic=[0], native=direction == "reverse" and not attributes, **how)


def test_activations_take_their_own_parameters():
    how = {
        "activations": ["HardSigmoid", "LeakyRelu"],
        "activation_alpha": [0.3, 0.2],
        "activation_beta": [0.4],
    }
    check_op("GRU", floats(3, 2, 4), floats(1, 15, 4), floats(1, 15, 5), hidden_size=5, **how)
