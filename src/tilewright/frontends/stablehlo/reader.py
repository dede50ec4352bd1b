"""Turns MLIR, as jaxlib parses it, into a `Program`."""

import re
from typing import Any

import numpy as np

from tilewright.errors import ParseError
from tilewright.frontends.stablehlo import bindings
from tilewright.frontends.stablehlo.bindings import ir
from tilewright.frontends.stablehlo.program import (
    Foreign,
    Node,
    Program,
    Region,
    Shaped,
    SourceType,
    Variable,
)
from tilewright.frontends.stablehlo.sources import bracket_depth
from tilewright.ir.core import Location
from tilewright.ir.types import BF16, I4, Array, Scalar
from tilewright.mlir.limits import MAX_RANK

_DTYPES = {scalar.value: scalar.dtype() for scalar in Scalar if scalar is not I4}
_DTYPES |= {f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)}
_EXPANDED = ("chlo.ragged_dot", "chlo.scan")
"""Ops that have no rule, but whose expansions do."""
_MOST_BRACKETS = 512
"""MLIR's parser recurses without a limit of its own."""
_ARRAYS = (ir.ArrayAttr, ir.DenseI64ArrayAttr, ir.DenseI32ArrayAttr, ir.DenseBoolArrayAttr)
_PLAIN = (ir.BoolAttr, ir.IntegerAttr, ir.FloatAttr, ir.FlatSymbolRefAttr)


def read(source: str | bytes, filename: str) -> Program:
    too_deep = ParseError(f"{filename}: regions, types or attributes are nested too deeply")
    if bracket_depth(source.encode() if isinstance(source, str) else source) > _MOST_BRACKETS:
        raise too_deep
    try:
        return _read(source, filename)
    except RecursionError:
        raise too_deep from None


def _read(source: str | bytes, filename: str) -> Program:
    with bindings.new_context():
        module = bindings.parse(source, filename)
        program = _Reader(filename).program(module)
        nodes = (node for function in program.functions.values() for node in function.walk())
        if any(node.name in _EXPANDED for node in nodes):
            bindings.expand_chlo(module, filename)
            return _Reader(filename).program(module)
        return program


def read_expansion(name: str, arity: int, type_: Shaped) -> Region:
    """The StableHLO ops that define the chlo op `name` on scalars."""
    tensor = f"tensor<{'u' * (type_.dtype.kind == 'u')}{type_.element}>"
    names = [f"%x{position}" for position in range(arity)]
    text = f"""func.func @f({", ".join(f"{x}: {tensor}" for x in names)}) -> {tensor} {{
        %y = "{name}"({", ".join(names)}) : ({", ".join([tensor] * arity)}) -> {tensor}
        return %y : {tensor}
    }}"""
    with bindings.new_context():
        module = bindings.parse(text, name)
        bindings.expand_chlo(module, name)
        return _Reader(name).program(module).functions["f"]


class _Reader:
    def __init__(self, filename: str) -> None:
        self.filename = filename
        self.variables: dict[Any, Variable] = {}
        self.types: dict[Any, SourceType] = {}
        self.attributes: dict[Any, Any] = {}
        self.resources: dict[str, str] | None = None

    def program(self, module: Any) -> Program:
        self.module = module
        functions, public = {}, []
        for op in module.body.operations:
            if op.operation.name == "func.func" and len(op.regions[0].blocks):
                attributes = op.operation.attributes
                name = attributes["sym_name"].value
                functions[name] = self.region(op.regions[0])
                if (
                    "sym_visibility" not in attributes
                    or attributes["sym_visibility"].value == "public"
                ):
                    public.append(name)
        return Program(functions, tuple(public), self.dictionary(module.operation))

    def region(self, region: Any) -> Region:
        block = region.blocks[0]
        arguments = tuple([self.define(argument) for argument in block.arguments])
        *nodes, last = [self.node(op.operation) for op in block.operations]
        if not last.name.endswith(".return"):
            nodes.append(last)  # A branch, which no rule accepts.
        return Region(arguments, tuple(nodes), last.operands)

    def node(self, op: Any) -> Node:
        return Node(
            op.name,
            tuple([self.variables[operand] for operand in op.operands]),
            tuple([self.define(result) for result in op.results]),
            self.dictionary(op),
            tuple([self.region(region) for region in op.regions if len(region.blocks)]),
            self.location(op.location) or Location(self.filename),
        )

    def define(self, value: Any) -> Variable:
        variable = self.variables[value] = Variable(self.type(value.type))
        return variable

    def location(self, place: Any) -> Location | None:
        """JAX wraps an op's name around the call stack, whose top is the user's line."""
        if isinstance(place, ir.FileLineColLoc):
            name = self.filename if place.filename == "-" else place.filename
            return Location(name, place.start_line, place.start_col)
        if isinstance(place, ir.NameLoc):
            return self.location(place.child_loc) or Location(place.name_str)
        if isinstance(place, ir.CallSiteLoc):
            return self.location(place.callee)
        if isinstance(place, ir.FusedLoc):
            return next(filter(None, map(self.location, place.locations)), None)
        return None

    def type(self, type_: Any) -> SourceType:
        if type_ not in self.types:
            self.types[type_] = self._convert_type(type_)
        return self.types[type_]

    def _convert_type(self, type_: Any) -> SourceType:
        if isinstance(type_, ir.TupleType):
            return tuple(self.type(type_.get_type(i)) for i in range(type_.num_types))
        if str(type_) == "!stablehlo.token":
            return ()
        if str(type_) in _DTYPES:
            return Shaped((), _DTYPES[str(type_)])
        if not isinstance(type_, ir.RankedTensorType):
            return Foreign(f"the type {type_}")
        if type_.rank > MAX_RANK:
            return Foreign(f"a rank above {MAX_RANK}")
        element = str(type_.element_type)
        if element not in _DTYPES:
            kind = "complex numbers" if element.startswith("complex") else "elements"
            return Foreign(f"{kind} of type {element}")
        return Shaped(tuple(n if n >= 0 else None for n in type_.shape), _DTYPES[element])

    def dictionary(self, op: Any) -> dict[str, Any]:
        attributes = op.attributes
        return {name: self.attribute(attributes[name]) for name in attributes}

    def attribute(self, attribute: Any) -> Any:
        if attribute not in self.attributes:
            self.attributes[attribute] = self._convert_attribute(attribute)
        return self.attributes[attribute]

    def _convert_attribute(self, attribute: Any) -> Any:
        if isinstance(attribute, _PLAIN):
            return attribute.value
        if isinstance(attribute, ir.StringAttr):
            return attribute.value_bytes.decode(errors="replace")
        if isinstance(attribute, _ARRAYS):
            return tuple(x if isinstance(x, int) else self.attribute(x) for x in attribute)
        if isinstance(attribute, ir.DictAttr):
            return {named.name: self.attribute(named.attr) for named in attribute}
        if isinstance(attribute, ir.DenseElementsAttr):
            return self.array(attribute)
        text = str(attribute)
        if text.startswith("dense_resource<"):
            return self.array(attribute)
        if enumeration := re.fullmatch(r"#\w+<\w+ (\w+)>|#stablehlo\.rng_\w+<(\w+)>", text):
            return enumeration[1] or enumeration[2]
        if kind := bindings.STRUCTURED_ATTRIBUTES.get(text[1:].partition("<")[0]):
            fields = [name for name, member in vars(kind).items() if isinstance(member, property)]
            return {name: getattr(kind(attribute), name) for name in fields}
        return text

    def array(self, attribute: Any) -> Array | None:
        """A splat comes back as a broadcast of one number. A foreign type has no array."""
        type_ = self.type(attribute.type)
        if not isinstance(type_, Shaped):
            return None
        shape = tuple(attribute.type.shape)
        if 0 in shape:
            return np.zeros(shape, type_.dtype)
        if not isinstance(attribute, ir.DenseElementsAttr):
            return self.resource(attribute, type_.dtype, shape)
        if type_.element is BF16:
            return _bfloat_array(str(attribute), shape)
        view = np.asarray(memoryview(attribute))
        if attribute.is_splat:
            return np.broadcast_to(np.array(view.flat[0], type_.dtype), shape)
        return view.astype(type_.dtype).reshape(shape)

    def resource(self, attribute: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        """Only the printed module shows a blob, after four bytes that hold its alignment."""
        if self.resources is None:
            section = str(self.module).rpartition("{-#")[2]
            self.resources = dict(re.findall(r'(\S+): "0x\w{8}(\w*)"', section))
        name = str(attribute).partition("<")[2].partition(">")[0]
        data = np.frombuffer(bytes.fromhex(self.resources.get(name, "")), np.uint8)
        if data.size != dtype.itemsize * np.prod(shape):
            raise ParseError(f"{self.filename}: the resource {name} does not hold {attribute.type}")
        return data.view(dtype).reshape(shape)


def _bfloat_array(text: str, shape: tuple[int, ...]) -> Array:
    """The buffer protocol has no bf16, so the printed form is the only way in."""
    literal = text.removeprefix("dense<").rpartition("> : ")[0]
    if literal.startswith('"0x'):
        bits = np.frombuffer(bytes.fromhex(literal[3:-1]), np.uint16)
    else:
        bits = np.array([_bfloat_bits(word) for word in re.findall(r"[^\[\], ]+", literal)], "u2")
    values = bits.view(BF16.dtype())
    return np.broadcast_to(values[0], shape) if values.size == 1 else values.reshape(shape)


def _bfloat_bits(word: str) -> int:
    if word.startswith("0x"):
        return int(word, 16)
    return int(np.array(float(word), BF16.dtype()).view(np.uint16))
