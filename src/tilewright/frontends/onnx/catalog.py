"""Writes the page of supported ops: `python -m tilewright.frontends.onnx.catalog`."""

import textwrap
from collections.abc import Iterable

from onnx import defs

from tilewright.frontends.onnx.rules import RULES
from tilewright.frontends.onnx.schemas import OLDEST_OPSET
from tilewright.frontends.onnx.support import is_supported


def _section(title: str, ops: Iterable[str]) -> str:
    names = sorted(ops)
    return f"## {title} ({len(names)})\n\n{textwrap.fill(', '.join(names), 100)}\n"


def render() -> str:
    """The page, for the installed onnx package."""
    standard = {schema.name for schema in defs.get_all_schemas() if not schema.domain}
    others = {
        f"{schema.domain}.{schema.name}".lstrip("."): is_supported(
            schema.domain, schema.name, schema.since_version
        )
        for schema in defs.get_all_schemas()
        if schema.domain or schema.name not in RULES[""]
    }
    sections = [
        "# ONNX ops\n",
        f"Opsets {OLDEST_OPSET} to {defs.onnx_opset_version()}. [ONNX](onnx.md) has the limits"
        " within an op. This page is generated:\n",
        "    python -m tilewright.frontends.onnx.catalog > docs/onnx-ops.md\n",
        _section("Standard ops with a rule", standard & RULES[""].keys()),
        _section("Standard ops that expand to their function", filter(others.get, others)),
        _section("com.microsoft", RULES["com.microsoft"]),
        _section("ONNX Runtime's additions to the standard domain", RULES[""].keys() - standard),
        _section("Not supported", (name for name in others if not others[name])),
    ]
    return "\n".join(sections)


if __name__ == "__main__":
    print(render(), end="")
