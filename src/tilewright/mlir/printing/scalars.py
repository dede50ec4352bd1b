"""Prints constants, and ops on scalars and vectors, as arith, math, affine and cf."""

from tilewright.ir.control import Assert
from tilewright.ir.core import Op, Value
from tilewright.ir.dims import Dim, at_most
from tilewright.ir.scalar import ARITH, Arith, Bind, Cast, Compare, Constant, DimValue, Extract
from tilewright.ir.tensor import Parameter
from tilewright.ir.types import I1, INDEX, Scalar, TensorType, VectorType, with_element
from tilewright.mlir.printing import spelling
from tilewright.mlir.printing.spelling import commas, dictionary, string
from tilewright.mlir.printing.writer import Writer


def print_scalar(w: Writer, op: Op) -> bool:
    match op:
        case DimValue():
            w.names[op.result] = w.dim(op.dim)
        case Constant() if op.types == (INDEX,):
            w.names[op.result] = w.dim(int(op.value))
        case Constant(types=(Scalar() as element,)):
            suffix = "" if element is I1 else f" : {element}"
            w.emit(op, f"arith.constant {spelling.number(op.value, element)}{suffix}")
        case Constant(types=(TensorType() | VectorType(),)):
            text = spelling.dense(op.value, op.result.element)
            padding = dictionary(w.padding(op.results))
            w.emit(op, f"arith.constant{padding} {text} : {w.types(op.results)}")
        case Parameter(types=(TensorType(),)):
            _parameter(w, op)
        case Arith(name=name, operands=operands):
            typed = operands[:2] if name == "fpowi" else operands[-1:]
            if name == "select" and operands[0].type is not I1:
                typed = operands[:2]
            dialect = "arith" if name in ARITH else "math"
            w.emit(op, f"{dialect}.{name} {w.uses(operands)} : {w.types(typed)}")
        case Cast() if with_element(op.operands[0].type, I1) == with_element(op.types[0], I1):
            w.emit(op, f"arith.{op.name} {w.typed(op.operands)} to {w.types(op.results)}")
        case Compare(operands=operands):
            name = "cmpf" if operands[0].element.is_float else "cmpi"
            w.emit(op, f"arith.{name} {op.predicate}, {w.uses(operands)} : {w.types(operands[:1])}")
        case Bind():
            name = w.fresh(op.symbol.name)
            text = f"affine.apply affine_map<()[s0] -> (s0)>()[{w.uses(op.operands)}]"
            w.line(f"{name} = {text} {{tilewright.bind = {w.attribute(op.symbol)}}}", op.origin)
            w.bind(op.symbol, name)
        case Assert():
            w.emit(op, f"cf.assert {w.uses(op.operands)}, {string(op.message)}")
        case Extract():
            _extract(w, op)
        case _:
            return False
    return True


def _parameter(w: Writer, op: Parameter) -> None:
    identity = op.name, id(op.array)
    if identity not in w.resources:
        w.resources[identity] = w.global_name(op.name or "weight"), op.array
    key = w.resources[identity][0]
    attributes = {"tilewright.parameter": string(op.name)} | w.padding(op.results)
    text = f"dense_resource<{key}> : {w.types(op.results)}"
    w.emit(op, f"arith.constant{dictionary(attributes)} {text}")


def _extract(w: Writer, op: Extract) -> None:
    """`tensor.extract` must stay in bounds, so the clamps and the fallback are spelled out.

    The attributes let the parser fold them into one op again.
    """
    indices, checks = [], []
    for index, size in zip(op.indices, op.source.shape, strict=True):
        name = w.use(index)
        if not _is_below(index, size):
            low = w.helper(f"arith.maxsi {name}, {w.dim(0)} : index")
            indices.append(
                w.helper(f"arith.minsi {low}, {w.dim(size - 1)} {{tilewright.clamp}} : index")
            )
            checks.append((name, size))
        else:
            indices.append(name)
    text = f"tensor.extract {w.use(op.source)}[{commas(indices)}] : {w.types([op.source])}"
    if op.fallback is None:
        w.emit(op, text)
        return
    element = w.helper(text)
    tests = [w.helper(f"arith.cmpi ult, {name}, {w.dim(size)} : index") for name, size in checks]
    inside = tests.pop(0) if tests else w.constant(True, I1)
    for test in tests:
        inside = w.helper(f"arith.andi {inside}, {test} : i1")
    operands = f"{inside}, {element}, {w.use(op.fallback)}"
    w.emit(op, f"arith.select {operands} {{tilewright.fallback}} : {op.result.element}")


def _is_below(index: Value, size: Dim) -> bool:
    match index.op:
        case DimValue(dim=dim):
            return at_most(0, dim) and at_most(dim + 1, size)
        case Constant(value=value):
            return int(value) >= 0 and at_most(int(value) + 1, size)
    return False
