"""Other names for ops: the short ones, and those of older releases that kept their syntax."""

from tilewright.ir.scalar import ARITH, CASTS, MATH

_RENAMED = {
    "builtin.module": "module",
    "builtin.unrealized_conversion_cast": "unrealized_conversion_cast",
    "func.func": "func builtin.func",
    "func.return": "return",
    "func.call": "call",
    "cf.assert": "assert",
    "arith.maximumf": "maxf arith.maxf",
    "arith.minimumf": "minf arith.minf",
    "arith.maxnumf": "arith.maximumnumf",
    "arith.minnumf": "arith.minimumnumf",
    "arith.andi": "and",
    "arith.ori": "or",
    "arith.xori": "xor",
    "arith.divsi": "divi_signed",
    "arith.divui": "divi_unsigned",
    "arith.remsi": "remi_signed",
    "arith.remui": "remi_unsigned",
    "arith.shli": "shift_left",
    "arith.shrsi": "shift_right_signed",
    "arith.shrui": "shift_right_unsigned",
    "arith.extsi": "sexti",
    "arith.extui": "zexti",
    "arith.extf": "fpext",
    "arith.truncf": "fptrunc",
    "math.absf": "math.abs",
    "math.ceil": "ceilf",
    "math.floor": "floorf",
    "tensor.dim": "dim",
    "tensor.splat": "splat",
    "tensor.pad": "linalg.pad_tensor",
    "tensor.extract_slice": "subtensor",
    "tensor.insert_slice": "subtensor_insert",
    "tensor.collapse_shape": "linalg.tensor_collapse_shape",
    "tensor.expand_shape": "linalg.tensor_expand_shape",
    "linalg.pack": "tensor.pack",
    "linalg.unpack": "tensor.unpack",
    "iree_encoding.set_encoding": "iree_linalg_ext.set_encoding",
    "iree_encoding.unset_encoding": "iree_linalg_ext.unset_encoding",
    "iree_linalg_ext.map_store": "iree_linalg_ext.map_scatter",
    "iree_linalg_ext.map_load": "iree_linalg_ext.map_gather",
    "util.unfoldable_constant": "iree.unfoldable_constant",
}
_NAMES = {
    # The standard dialect, which had no prefix in custom form.
    **{name: f"arith.{name}" for name in (*ARITH, *CASTS, "constant", "cmpf", "cmpi")},
    **{name: f"math.{name}" for name in MATH},
    **{other: name for name, others in _RENAMED.items() for other in others.split()},
}


def current_name(name: str) -> str:
    return _NAMES.get(name.removeprefix("std."), name)
