"""What every kind of program under construction has: tensors so far, and steps that add more."""

import math
import random

import numpy as np

SMALL = 4


class DoesNotFit(Exception):
    """A step cannot apply to the operands that it drew."""


def need(condition):
    if not condition:
        raise DoesNotFit


def is_float(dtype):
    return np.dtype(dtype).kind not in "biu"


class Sketch:
    def __init__(self, case):
        self.largest, self.rng = case.largest, random.Random(case.seed)
        self.items, self.used = {}, set()

    def grow(self, steps, known):
        """Each step has a seed of its own, so that it does the same when others are removed."""
        functions = {function.__name__: function for function in known}
        for name, seed in steps:
            self.rng = random.Random(seed)
            for _ in range(3):
                used = set(self.used)
                try:
                    items = functions[name](self)
                except DoesNotFit:
                    self.used = used
                    continue
                self.items.update(((seed, position), item) for position, item in enumerate(items))
                break

    def kept(self):
        """The results. Some are also used inside, which keeps them from being fused away."""
        return [x for key, x in self.items.items() if key not in self.used or key[0] % 8 == 0]

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, accept=lambda item: True):
        """An earlier tensor, likely a recent one. Removing other steps rarely changes which."""
        salt = self.rng.random()
        found = [key for key, item in self.items.items() if accept(item)]
        need(found)
        key = max(
            found,
            key=lambda k: random.Random(f"{salt}{k}").random() + 0.6 * (k not in self.used),
        )
        self.used.add(key)
        return self.items[key]

    def numbers(self):
        return np.random.default_rng(self.rng.getrandbits(32))

    def data(self, shape, dtype, kind):
        """Small whole numbers if "plain". The other kinds are "quarters", "special", "extreme"."""
        rng, dtype = self.numbers(), np.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(rng.integers(0, 2, shape), dtype)
        data = rng.integers(0 if dtype.kind == "u" else -SMALL, SMALL + 1, shape)
        if kind == "quarters" and is_float(dtype):
            data = data + rng.integers(0, 4, shape) / 4
        elif kind in ("special", "extreme"):
            top = 2 ** (8 * dtype.itemsize - 1) - 1
            rare = [math.nan, math.inf, -math.inf] if is_float(dtype) else [top, -top - 1, top // 3]
            if kind == "extreme" and is_float(dtype):
                rare += [3e38, -65504, 1e-40, -6e-8, -0.0, 0.5, -2.5, 2**31, 255.5]
            rate = 0.02 if kind == "special" else 0.3
            data = np.where(rng.random(shape) < rate, rng.choice(rare, shape), data)
        with np.errstate(over="ignore"):
            return np.asarray(data).astype(dtype)
