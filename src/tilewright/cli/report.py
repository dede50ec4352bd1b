"""A profile as one page that needs nothing else."""

import base64
import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files

import jinja2
from markupsafe import Markup

from tilewright.cli.terminal import duration, printable
from tilewright.profiling.profile import NEAR_LIMIT, KernelProfile, Profile
from tilewright.profiling.trace import Trace

WIDTH, HEIGHT = 560, 380
LEFT, RIGHT, TOP, BOTTOM = 52, 14, 22, 42
FAR_FROM_LIMIT = 0.4
WORTH_GAINING = 0.02
"""The share of a run below which a kernel's slack would only distract."""


@dataclass(frozen=True)
class Scale:
    """Logarithmic, from `10**low` at pixel `start` to `10**high` at pixel `end`."""

    low: float
    high: float
    start: int
    end: int

    def __call__(self, value: float) -> float:
        part = (math.log10(value) - self.low) / (self.high - self.low)
        return round(self.start + max(part, 0) * (self.end - self.start), 1)

    def ticks(self) -> list[float]:
        return [10.0**power for power in range(math.ceil(self.low), math.floor(self.high) + 1)]


@dataclass(frozen=True)
class Roofline:
    """GFLOP/s against operations for each byte. A kernel that only moves data is in the corner."""

    x: Scale
    y: Scale
    peak: float
    roofs: dict[str, float]
    points: list[tuple[KernelProfile, float, float]]

    @staticmethod
    def of(result: Profile) -> "Roofline":
        limits = result.limits
        peak = limits.flops / 1e9
        rates = [rate / 1e9 for _, rate in limits.bandwidths]
        roofs = {"cache": rates[len(rates) // 2], "memory": rates[-1]}
        known = [
            (kernel, kernel.flops / kernel.bytes, kernel.gflops or 0)
            for kernel in result.kernels
            if kernel.bytes and kernel.flops is not None
        ]
        busy = [(across, up) for _, across, up in known if up]
        narrowest = max(min([0.1, *(across for across, _ in busy)]), 1e-3)
        widest = max([4 * peak / roofs["memory"], *(across for across, _ in busy)])
        slowest = max(min([peak / 100, *(up for _, up in busy)]), peak / 1e4)
        fastest = max([peak, *(up for _, up in busy)])
        x = Scale(math.log10(narrowest / 1.5), math.log10(widest * 2), LEFT, WIDTH - RIGHT)
        y = Scale(math.log10(slowest / 1.5), math.log10(fastest * 1.6), HEIGHT - BOTTOM, TOP)
        points = [(kernel, x(across or 1e-9), y(up or 1e-9)) for kernel, across, up in known]
        return Roofline(x, y, peak, roofs, points)

    def roof(self, rate: float) -> tuple[float, float, float, float]:
        """The ends of the slope for a bandwidth."""
        start = max(10**self.x.low, 10**self.y.low / rate)
        return self.x(start), self.y(start * rate), self.x(self.peak / rate), self.y(self.peak)


def _grade(kernel: KernelProfile) -> str:
    share = kernel.share_of_limit
    if share is None:
        return "unknown"
    return "near" if share >= NEAR_LIMIT else "middling" if share >= FAR_FROM_LIMIT else "far"


def render(name: str, inputs: Mapping[str, str], result: Profile, trace: Trace | None) -> str:
    folder = files("tilewright.cli") / "page"
    template, style, script = (
        (folder / f"report.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "duration": duration,
        "grade": _grade,
        "printable": printable,
        "number": lambda value, style: "" if value is None else format(value, style),
    }
    slack = [
        kernel
        for kernel in result.kernels
        if _grade(kernel) in ("middling", "far")
        and kernel.seconds - kernel.least_seconds > WORTH_GAINING * result.kernel_seconds
    ]
    return environment.from_string(template).render(
        name=name,
        inputs=inputs,
        profile=result,
        trace=trace,
        chart=Roofline.of(result),
        size=(WIDTH, HEIGHT),
        most_to_gain=max(slack, key=lambda k: k.seconds - k.least_seconds, default=None),
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
