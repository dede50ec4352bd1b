"""The custom form of each op, as a format of `directives` or as a function."""

from tilewright.ir.scalar import ARITH, CASTS, MATH
from tilewright.mlir.syntax import functions, loops, structured
from tilewright.mlir.syntax.directives import compile_format
from tilewright.mlir.syntax.operations import Form

_WINDOW = "[static_offsets] [static_sizes] [static_strides] attrs"
_CONSTANT = "attrs $value attrs (? -> R ?) =value"
_INS_OUTS = "attrs keys flags (? ins ( %: ) ?) outs ( %: )"
_MAPPED = "attrs % into % region : T0 into T1 ->R"
_TOLERANCES = "(? , &first $first_value ?) (? , &second $second_value ?)"


SCRIPTS = tuple(f"transform.{name}" for name in ("named_sequence", "sequence", "with_pdl_patterns"))


def _in(dialect: str, names: str) -> str:
    return " ".join(f"{dialect}.{name}" for name in names.split())


_TABLE: dict[str, str | Form] = {
    # Later lines override earlier ones.
    _in("arith", " ".join(ARITH)): "%* flags attrs : S",
    _in("math", " ".join(MATH)): "%* flags attrs : S",
    _in("arith", " ".join(CASTS) + " convertf"): "% flags attrs : T0 to R",
    _in("arith", "cmpf cmpi"): "&predicate , % , % flags attrs : T0 =bool",
    _in("arith", "addui_extended subui_extended"): "% , % attrs : R*",
    _in("arith", "mulsi_extended mului_extended"): "% , % attrs : S =0",
    _in("math", "isnan isinf isfinite isnormal"): "% flags attrs : T0 =bool",
    "arith.select": "% , % , % attrs : T =1",
    "math.fpowi": "% , % flags attrs : T* =0",
    "math.clampf": "% to [ % , % ] flags attrs : S",
    "math.sincos": "% flags attrs : S =0",
    "arith.constant util.unfoldable_constant": _CONSTANT,
    _in("flow.tensor", "constant dynamic_constant"): _CONSTANT,
    "ub.poison": "attrs : R",
    "cf.assert": "% , $msg attrs",
    "builtin.unrealized_conversion_cast": "%: to R* attrs",
    _in("index", "add sub mul divs divu rems remu ceildivs ceildivu"): "% , % attrs =index",
    _in("index", "floordivs maxs maxu mins minu and or xor shl shrs shru"): "% , % attrs =index",
    _in("index", "casts castu"): "% attrs : T0 to R",
    "index.constant": "attrs $value =index",
    "index.cmp": "&predicate ( % , % ) attrs =i1",
    _in("affine", "apply min max"): "$map ( %* ) (? [ %* ] ?) attrs =index",
    "affine.delinearize_index": loops.delinearize,
    "affine.linearize_index": loops.linearize,
    # Structure
    "builtin.module": functions.module,
    "func.func util.func": functions.function,
    " ".join(SCRIPTS): functions.script,
    "util.global ml_program.global": functions.global_,
    "util.initializer": "(? attributes attrs ?) region",
    "util.global.load": "(? immutable ?) @global attrs : R",
    "ml_program.global_load ml_program.global_load_const": "@global attrs : R attrs",
    "util.global.store": "% , @global attrs : T0",
    "func.call util.call": "@callee ( %* ) attrs : F",
    "func.return util.return scf.yield linalg.yield tensor.yield iree_linalg_ext.yield "
    "flow.return scf.reduce.return": "attrs %: attrs",
    "scf.condition": "( % ) attrs %:",
    "scf.if": "% ->R region (? else region ?) attrs",
    "scf.execute_region": "->R (? no_inline ?) region attrs",
    "scf.for": loops.for_,
    "scf.while": loops.while_,
    "scf.forall": loops.forall,
    "scf.parallel": loops.parallel,
    "scf.reduce": loops.reduce,
    "scf.forall.in_parallel": "region attrs",
    "scf.index_switch": loops.index_switch,
    # Tensors
    "tensor.empty": "( %* ) attrs : R",
    "tensor.dim": "attrs % , % attrs : T0 =index",
    "tensor.rank": "% attrs : T0 =index",
    "tensor.cast tensor.bitcast": "% attrs : T0 to R",
    "tensor.extract": "% [ %* ] attrs : T0 =element",
    "tensor.insert": "% into % [ %* ] attrs : T1 =1",
    "tensor.from_elements": "%* attrs : R",
    "tensor.splat": "% (? [ %* ] ?) attrs : R",
    "tensor.generate": "%* region attrs : R",
    "tensor.concat": "dim ( $dim ) %* attrs : F",
    "tensor.reshape": "% ( % ) attrs : F",
    "tensor.collapse_shape": "% $reassociation attrs : T0 into R",
    "tensor.expand_shape": "% $reassociation (? output_shape [static_output_shape] ?) attrs "
    ": T0 into R",
    "tensor.extract_slice": f"% {_WINDOW} : T0 to R",
    "tensor.insert_slice": f"% into % {_WINDOW} : T0 into T1 =1",
    "tensor.parallel_insert_slice": f"% into % {_WINDOW} : T0 into T1",
    "tensor.pad": "% flags low [static_low] high [static_high] region attrs : T0 to R",
    "tensor.gather": "% [ % ] gather_dims ( $gather_dims ) (? unique ?) attrs : F",
    "tensor.scatter": "% into % [ % ] scatter_dims ( $scatter_dims ) (? unique ?) attrs : F",
    "linalg.pack linalg.unpack iree_linalg_ext.pack iree_linalg_ext.unpack": structured.pack,
    "bufferization.alloc_tensor": "( %* ) (? copy ( % ) ?) attrs : R",
    "bufferization.dealloc_tensor": "% attrs : T0",
    "bufferization.materialize_in_destination": "% in % attrs : F",
    # Structured ops. Any other linalg op has the form of a named one.
    "linalg.generic": structured.generic,
    "linalg.map linalg.reduce linalg.transpose linalg.broadcast": structured.with_payload,
    "linalg.index iree_linalg_ext.index": structured.index,
    "linalg.init_tensor": "[static_sizes] attrs : R",
    "linalg.fill": structured.fill,
    "linalg.elementwise": structured.elementwise,
    _in("iree_linalg_ext", "topk topk_v2 sort scan scatter"): f"{_INS_OUTS} region ->R",
    "iree_linalg_ext.attention": f"{_INS_OUTS} (? region ?) ->R",
    _in("iree_linalg_ext", "fft reverse"): f"{_INS_OUTS} : R*",
    _in("iree_linalg_ext", "map_store map_load"): _MAPPED,
    "iree_linalg_ext.arg_compare": f"{_INS_OUTS} (? index_base ( %: ) ?) region ->R",
    "iree_linalg_ext.gather": f"{_INS_OUTS} ->R",
    "iree_encoding.set_encoding iree_encoding.unset_encoding": "attrs % (? encoding_dims { %* } ?) "
    "attrs : T0 -> R sizes",
    # What IREE's importers and tests wrap around a program
    "util.optimization_barrier util.do_not_optimize": functions.barrier,
    "util.assume.int": functions.assumption,
    "util.null": "attrs : R",
    "flow.tensor.empty flow.tensor.alloca": ": R sizes attrs",
    "flow.tensor.splat": "% : R sizes attrs",
    "flow.tensor.clone flow.tensor.tie_shape": "% attrs : T0 sizes attrs =0",
    _in("flow.tensor", "reshape bitcast"): "% : T0 sizes -> R sizes attrs",
    "iree_tensor_ext.bitcast": "% : T0 sizes -> R sizes attrs",
    _in("flow.tensor", "slice update load store"): functions.window,
    _in("flow.tensor", "transfer barrier"): "% : T0 sizes &preposition $target attrs =0",
    "flow.tensor.trace": functions.trace,
    _in("iree_tensor_ext.compute_barrier", "start end"): "% : T0 sizes -> R attrs",
    "flow.dispatch.region": functions.dispatch_region,
    "hal.tensor.import": functions.tensor_import,
    "hal.tensor.export": "(? on ( $affinity ) ?) % label : T sizes (? as T sizes ?) -> R attrs",
    "hal.tensor.barrier": functions.tensor_barrier,
    "hal.buffer_view.dim": "< % : T0 > [ $index ] : R attrs",
    "hal.devices.get": "% attrs : R",
    "hal.fence.create": "device ( %: ) 'flags ( &flags ) : R attrs",
    "hal.fence.await": "until ( [ %* ] ) timeout_millis ( % ) (? 'flags ( &flags ) ?) : R attrs",
    "hal.fence.signal": "< %: > attrs",
    _in("check", "expect_true expect_false expect_all_true"): "( % ) attrs : T0",
    _in("check", "expect_eq expect_almost_eq"): f"( % , % {_TOLERANCES} ) attrs : T0",
    _in("check", "expect_eq_const expect_almost_eq_const"): f"( % , $value {_TOLERANCES} ) "
    "attrs : T0",
}
_FORMS = {name: form for names, form in _TABLE.items() for name in names.split()}
_NAMED = f"keys {_INS_OUTS} keys attrs ->R"


def find_form(name: str) -> Form | None:
    form = _FORMS.get(name, _NAMED if name.startswith("linalg.") else None)
    return compile_format(form) if isinstance(form, str) else form
