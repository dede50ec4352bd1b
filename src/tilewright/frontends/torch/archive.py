"""Reads a .pt2 file as data.

`torch.export.load` unpickles, and evaluates strings from the file. Here the graph's JSON is
replayed op by op on tensors without data, and exported afresh. No text from the file becomes code.
"""

import json
import math
import operator
import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import torch
from torch._export.serde import serialize

from tilewright.errors import Error, ParseError, UnsupportedError
from tilewright.frontends.torch.exported import import_exported
from tilewright.ir.core import Module

_ADVICE = "if you trust the file, compile torch.export.load(path)"
_OPERATORS = "add sub mul floordiv truediv mod pow neg pos eq ne lt le gt ge and_ or_ getitem"
_ON_SIZES = {
    **{f"_operator.{name}": getattr(operator, name) for name in _OPERATORS.split()},
    **{f"math.{name}": getattr(math, name) for name in ("trunc", "floor", "ceil")},
    **{
        f"torch.sym_{name}": getattr(torch, f"sym_{name}")
        for name in "not int float ite max min sqrt".split()
    },
}
_ENUMERATIONS: dict[str, Any] = {
    "as_scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE,
    "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT,
    "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
}
_STORED = {
    "parameter": "parameter_name",
    "buffer": "buffer_name",
    "tensor_constant": "tensor_constant_name",
}


def import_archive(file: BinaryIO, name: str) -> Module:
    try:
        with zipfile.ZipFile(file) as archive:
            replay = _Replay(archive)
        examples, sizes = zip(*map(replay.example, replay.inputs), strict=True)
        program = torch.export.export(replay, examples, dynamic_shapes=(sizes,))
    except Error as error:
        raise type(error)(f"{name}: {error}") from None
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".splitlines()[0][:300]
        raise ParseError(
            f"{name} is no program of torch.export.save, or is damaged: {reason}"
        ) from None
    module = import_exported(program)
    main = module["main"]
    ports = (replace(p, name=_name(x)) for p, x in zip(main.inputs, replay.inputs, strict=True))
    return replace(module, functions=(replace(main, inputs=tuple(ports)),))


class _Replay(torch.nn.Module):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__()
        graphs = [n for n in archive.namelist() if re.fullmatch(r"[^/]+/models/[^/]+\.json", n)]
        if len(graphs) != 1:
            raise UnsupportedError(f"expected one exported program, found {len(graphs)}")
        root, _, model = graphs[0].removesuffix(".json").split("/")
        program = json.loads(archive.read(graphs[0]))
        payloads = _payloads(archive, root, model)
        self._graph, self._ranges = program["graph_module"]["graph"], program["range_constraints"]
        signature = program["graph_module"]["signature"]
        if any("user_output" not in spec for spec in signature["output_specs"]):
            raise UnsupportedError("the program changes a buffer or an input")
        self.inputs: list[Any] = []
        self._attributes: dict[str, str] = {}
        for kind, spec in map(_only, signature["input_specs"]):
            if kind in _STORED:
                name = spec[_STORED[kind]]
                attribute = re.sub(r"(?a)\W", "_", f"weight{len(self._attributes)}_{name}")
                self._attributes[spec["arg"]["name"]] = attribute
                self.register_buffer(attribute, _tensor(archive, *payloads[name]))
            elif kind == "user_input" and _name(spec["arg"]):
                self.inputs.append(spec["arg"])
            elif kind not in ("user_input", "constant_input"):
                raise UnsupportedError(f"it has an input of the kind {kind!r}; {_ADVICE}")

    def example(self, argument: Any) -> tuple[Any, Any]:
        """An input as it was traced, and which of its sizes vary."""
        if "as_sym_int" in argument:
            return self._size(self._graph["sym_int_values"][_name(argument)])
        meta = self._graph["tensor_values"][_name(argument)]
        sizes = [self._size(size) for size in meta["sizes"]]
        dtype = _ENUMERATIONS["as_scalar_type"][meta["dtype"]]
        return torch.empty([n for n, _ in sizes], dtype=dtype), [dim for _, dim in sizes]

    def forward(self, *inputs: Any) -> list[Any]:
        values = {name: getattr(self, attribute) for name, attribute in self._attributes.items()}
        return _run(self._graph, values | dict(zip(map(_name, self.inputs), inputs, strict=True)))

    def _size(self, size: Any) -> tuple[int, Any]:
        if "as_int" in size:
            return size["as_int"], None
        symbol = re.match(r"Symbol\('(\w+)'", size["as_expr"]["expr_str"])
        bounds = self._ranges.get(symbol and symbol[1], {})
        dim = torch.export.Dim.DYNAMIC(min=bounds.get("min_val"), max=bounds.get("max_val"))
        return size["as_expr"]["hint"]["as_int"], dim


def _payloads(archive: zipfile.ZipFile, root: str, model: str) -> dict[str, tuple[str, Any]]:
    """Each stored tensor's folder and description."""
    found: dict[str, tuple[str, Any]] = {}
    for kind in ("weights", "constants"):
        folder = f"{root}/data/{kind}"
        if (index := f"{folder}/{model}_{kind}_config.json") not in archive.namelist():
            raise UnsupportedError(f"its {kind} are pickled; {_ADVICE}")
        found |= {
            name: (folder, x) for name, x in json.loads(archive.read(index))["config"].items()
        }
    return found


def _tensor(archive: zipfile.ZipFile, folder: str, payload: Any) -> torch.Tensor:
    if payload["use_pickle"]:
        raise UnsupportedError(f"{payload['path_name']!r} is pickled; {_ADVICE}")
    meta, data = payload["tensor_meta"], bytearray(archive.read(f"{folder}/{payload['path_name']}"))
    dtype = _ENUMERATIONS["as_scalar_type"][meta["dtype"]]
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    sizes, strides = ([n["as_int"] for n in meta[key]] for key in ("sizes", "strides"))
    return flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])


def _run(graph: Any, values: dict[str, Any]) -> list[Any]:
    for node in graph["nodes"]:
        target = node["target"]
        arguments = [_value(given["arg"], values) for given in node["inputs"]]
        if target == "torch.ops.higher_order.wrap_with_set_grad_enabled":
            _, inner, *operands = arguments
            result = _run(inner, dict(zip(map(_name, inner["inputs"]), operands, strict=True)))
        elif target in _ON_SIZES:
            result = [_ON_SIZES[target](*arguments)]
        else:
            names = (given["name"] for given in node["inputs"])
            result = _op(target)(**dict(zip(names, arguments, strict=True)))
            result = result if len(node["outputs"]) > 1 else [result]
        for output, part in zip(node["outputs"], result, strict=False):
            if "as_tensors" in output:
                values.update(zip((x["name"] for x in output["as_tensors"]), part, strict=True))
            else:
                values[_name(output)] = part
    return [_value(output, values) for output in graph["outputs"]]


def _op(target: str) -> Any:
    """Only ops on tensors: `torch.ops` also has some that read and write files."""
    match = re.fullmatch(r"torch\.ops\.(aten|prims)\.(\w+)\.(\w+)", target)
    op = match and getattr(getattr(getattr(torch.ops, match[1]), match[2], None), match[3], None)
    is_op = isinstance(op, torch._ops.OpOverload) and torch._C._dispatch_has_kernel(op._name)
    if not is_op or "from_file" in target:
        raise UnsupportedError(f"unsupported PyTorch op {target!r}")
    return op


def _value(argument: Any, values: dict[str, Any]) -> Any:
    kind, content = _only(argument)
    match kind:
        case "as_none":
            return None
        case "as_tensor":
            return values[content["name"]]
        case "as_name":
            return values[content]
        case "as_tensors":
            return [values[x["name"]] for x in content]
        case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
            return _value(content, values)
        case "as_sym_ints" | "as_sym_floats" | "as_sym_bools" | "as_optional_tensors":
            return [_value(x, values) for x in content]
        case "as_float":
            return float(content)
        case "as_floats":
            return list(map(float, content))
        case "as_int" | "as_ints" | "as_bool" | "as_bools" | "as_string":
            return content
        case "as_device":
            return torch.device("cpu")
        case "as_graph":
            return content["graph"]
    if kind not in _ENUMERATIONS:
        raise UnsupportedError(f"it has an argument of the kind {kind!r}")
    return _ENUMERATIONS[kind][content]


def _name(argument: Any) -> str:
    """Of a tensor or a symbolic number. A constant has none."""
    _, content = _only(argument)
    return str(content.get("name", content.get("as_name", ""))) if isinstance(content, dict) else ""


def _only(union: dict[str, Any]) -> Sequence[Any]:
    (item,) = union.items()
    return item
