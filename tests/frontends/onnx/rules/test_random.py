import numpy as np
import pytest

import tilewright
from tests.support.onnx_models import compiled, single

COUNT = 100_000
# Ten standard errors: these draws cannot be seeded, and must never fail by chance.
SLACK = 10 / COUNT**0.5


@pytest.mark.parametrize(
    ("op", "attributes", "mean", "deviation"),
    [
        ("RandomNormalLike", {"mean": 2.0, "scale": 0.5}, 2, 0.5),
        ("RandomUniformLike", {"low": -1.0, "high": 2.0}, 0.5, 0.75**0.5),
        ("Bernoulli", {}, 0.2, 0.4),
    ],
)
def test_each_run_draws_afresh_from_the_distribution(op, attributes, mean, deviation):
    model, feed = single(op, np.full(COUNT, 0.2, np.float32), **attributes)
    run = tilewright.compile(model).run
    (first,), (second,) = run(feed), run(feed)
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=SLACK)
    assert abs(np.corrcoef(first, second)[0, 1]) < SLACK


def test_multinomial_follows_the_logits():
    chances = np.float32([[0.1, 0.6, 0.3]])
    (draws,) = compiled(*single("Multinomial", np.log(chances) + 50, sample_size=COUNT))
    assert np.bincount(draws[0]) / COUNT == pytest.approx(chances[0], abs=SLACK)


def test_dropout_in_training_scales_what_it_keeps():
    y, mask = compiled(
        *single("Dropout", np.ones(COUNT, np.float32), np.float32(0.75), True, outputs=2)
    )
    np.testing.assert_array_equal(y, mask * 4)
    assert mask.mean() == pytest.approx(0.25, abs=SLACK)
