"""Fits the polynomials of the math functions, and writes codegen/math/coefficients.py.

It needs mpmath.
"""

import textwrap
from functools import cache
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 70
OUTPUT = Path(__file__).parents[1] / "src/tilewright/codegen/math/coefficients.py"
SAMPLES = 200


def minimax(function, weight, low, high, degree, fixed=()):
    """The Remez exchange for the least `max |weight * (p - function)|`, on a Chebyshev grid.

    `fixed` gives the lowest coefficients.
    """
    angles = [mp.pi * (i + mp.mpf(0.5)) / SAMPLES for i in range(SAMPLES)]
    xs = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    skipped, free = len(fixed), degree + 1 - len(fixed)
    ys = [(function(x) - mp.polyval([0, *fixed[::-1]], x)) / x**skipped for x in xs]
    ws = [abs(weight(x) * x**skipped) for x in xs]
    # Least squares gives a first error that already changes sign often enough.
    powers = [[x**k for k in range(free)] for x in xs]
    design = mp.matrix([[w * p for p in row] for row, w in zip(powers, ws, strict=True)])
    goal = mp.matrix([w * y for w, y in zip(ws, ys, strict=True)])
    solution, nodes = mp.lu_solve(design, goal), []
    for _ in range(20):
        errors = list(design * solution - goal)
        if nodes == (nodes := _peaks(errors, free + 1)):
            break
        rows = [[*powers[i], (-1) ** j / ws[i]] for j, i in enumerate(nodes)]
        solution = mp.lu_solve(mp.matrix(rows), mp.matrix([ys[i] for i in nodes]))[:free]
    return [*fixed, *solution], max(map(abs, errors))


def _peaks(errors, count):
    """The position of the largest error in each run of one sign."""
    peaks = [0]
    for i, error in enumerate(errors):
        if error * errors[peaks[-1]] < 0:
            peaks.append(i)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = i
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def fit(function, weight, low, high, degree, dtype, fixed=()):
    """Rounds the first coefficients one at a time, so that the later ones make up for it.

    That works only from zero on: around zero, the remaining powers have no best alternation.
    """
    function, weight, rounded = cache(function), cache(weight), list(fixed)
    while len(rounded) <= degree:
        exact, error = minimax(function, weight, mp.mpf(low), mp.mpf(high), degree, rounded)
        count = len(rounded) + 1 if len(rounded) < 3 and low == 0 else degree + 1
        rounded = [mp.mpf(float(dtype(c))) for c in exact[:count]]
    return [float(c) for c in rounded], float(error)


def odd_tail(function):
    """For `function(x) = x + x * z * p(z)` with `z = x * x`: p, and its share of the result."""
    return (
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
    )


def relative(function):
    return function, lambda x: 1 / function(x)


def scaled_erfc(t):
    x = 3 * (1 + t) / (1 - t)
    return mp.erfc(x) * mp.exp(x * x) * (x + 0.5)


ATANH = odd_tail(mp.atanh)
HALF_LN2 = 0.3475
# name: meaning, function and weight, interval, the degree at each accuracy, fixed coefficients.
FITS = {
    "EXP": ("exp(r)", relative(mp.exp), (-HALF_LN2, HALF_LN2), {"f32": 6, "f64": 11}, (1, 1)),
    "EXP2": ("2^r, from 0 to 1", relative(lambda r: 2**r), (0, 1), {"fast": 4}, (1,)),
    "EXPM1": (
        "expm1(r) = r + r^2 p(r)",
        (lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r)),
        (-HALF_LN2, HALF_LN2),
        {"fast": 2, "f32": 4, "f64": 10},
        (),
    ),
    "LOG": (
        "2 atanh(s) = 2 s + s^3 p(s^2)",
        (lambda z: 2 * ATANH[0](z), lambda z: ATANH[1](z) / 2),
        (0, 0.04),
        {"f32": 2, "f64": 7},
        (),
    ),
    "LOG_TAIL": (
        "atanh(s) = s + s^3 / 3 + s^5 p(s^2)",
        (lambda z: (ATANH[0](z) - mp.mpf(1) / 3) / z, lambda z: z * z),
        (0, 0.04),
        {"f64": 8},
        (),
    ),
    "SIN": ("sin(r) = r + r^3 p(r^2)", odd_tail(mp.sin), (0, 0.617), {"f32": 2, "f64": 5}, ()),
    "COS": (
        "cos(r) = p(r^2)",
        relative(lambda z: mp.cos(mp.sqrt(z))),
        (0, 0.617),
        {"f32": 4, "f64": 7},
        (1,),
    ),
    "ASIN": ("asin(x) = x + x^3 p(x^2)", odd_tail(mp.asin), (0, 0.25), {"f32": 4, "f64": 11}, ()),
    "ATAN": ("atan(x) = x + x^3 p(x^2)", odd_tail(mp.atan), (0, 1), {"f32": 7, "f64": 19}, ()),
    "ERF_SMALL": (
        "erf(x) = x + x p(x^2), up to 1",
        (lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: 1),
        (0, 1),
        {"f64": 11},
        (),
    ),
    "LOG_ERFC": (
        "log(erfc(x)) = -x + x p(x)",
        (lambda x: mp.log(mp.erfc(x)) / x + 1, lambda x: x * mp.erfc(x) / mp.erf(x)),
        (0, 4),
        {"fast": 4, "f32": 7},
        (),
    ),
    "ERFC": (
        "erfc(x) exp(x^2) (x + 1/2) = p((x - 3) / (x + 3))",
        relative(scaled_erfc),
        (-1, 0.81),
        {"f32": 10, "f64": 23},
        (),
    ),
}


def erf_pieces():
    """Row k holds coefficient k of `erf(i / 8 + r)`, for each i below 31, and then of 1."""
    pieces = []
    for i in range(31):
        function, weight = relative(lambda r, i=i: mp.erf(mp.mpf(i) / 8 + r))
        low, fixed = (-1 / 16, ()) if i else (0, (0,))
        pieces.append(fit(function, weight, low, 1 / 16, 4, np.float32, fixed)[0])
    return tuple(zip(*pieces, [1.0, 0.0, 0.0, 0.0, 0.0], strict=True))


def spell(coefficients, dtype):
    text = textwrap.fill(" ".join(str(dtype(c)) for c in coefficients), 88)
    return '"""\n' + textwrap.indent(text, " " * 8) + '"""'


def main():
    lines = ['"""Minimax polynomials, lowest power first. Written by tools/fit_math.py."""', ""]
    for name, (meaning, (function, weight), (low, high), degrees, fixed) in FITS.items():
        lines += [f"# {meaning}", f"{name} = {{"]
        for accuracy, degree in degrees.items():
            dtype = np.float64 if accuracy == "f64" else np.float32
            coefficients, error = fit(function, weight, low, high, degree, dtype, fixed)
            print(f"{name} {accuracy}: relative error {error:.1e}")
            lines.append(f'    "{accuracy}": {spell(coefficients, dtype)},')
        lines += ["}", ""]
    lines += ["# For each power of r, its coefficients in erf(i / 8 + r)", "ERF_PIECES = ("]
    lines += [f"    {spell(row, np.float32)}," for row in erf_pieces()]
    OUTPUT.write_text("\n".join([*lines, ")", ""]))


if __name__ == "__main__":
    main()
