"""What the parser infers and checks, beyond the values that it computes."""

import numpy as np
import pytest

import tilewright
from tests.support.mlir import PROGRAMS, evaluate, inputs_for
from tests.support.programs import assert_close, ops_of
from tilewright.errors import RunError
from tilewright.ir.control import Assert
from tilewright.ir.core import Location, Port
from tilewright.ir.tensor import Fill, Generic, Parameter
from tilewright.mlir import parse


def main(arguments, result, body):
    """A function whose body defines %r."""
    return f"func.func @main({arguments}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"


def test_uses_unify_the_sizes_of_arguments():
    module = parse(PROGRAMS["aliases"])
    (m, k), (k2, n), result = (a.shape for a in module["aliases"].body.arguments)
    assert (k2, result) == (k, (m, n))
    assert len({m, n, k}) == 3
    assert not ops_of(module, Assert, "aliases")


def test_a_use_in_a_branch_constrains_only_that_branch():
    text = main(
        "%a: T, %b: T, %c: i1",
        "T",
        """%r = scf.if %c -> T { %s = arith.addf %a, %b : T  scf.yield %s : T }
        else { scf.yield %b : T }""",
    ).replace("T", "tensor<?xf32>")
    a, b = np.ones(2, np.float32), np.ones(3, np.float32)
    assert_close(evaluate(text, a, b, False), [b])
    with pytest.raises(RunError, match="must be equal"):
        evaluate(text, a, b, True)


@pytest.mark.parametrize(
    ("name", "shapes", "message"),
    [
        ("slices", [(6, 4, 4), (6, 6)], "leaves an axis"),
        ("slices", [(6, 4, 6), (2, 6)], "leaves an axis"),
        ("dynamic_tiles", [(2, 6)], "a step is less than"),
        ("size_from_data", [(2,), ()], "leaves an axis"),
    ],
)
def test_what_is_not_proved_is_checked_in_native_code(name, shapes, message):
    model = tilewright.compile(parse(PROGRAMS[name]), cache=False)
    with pytest.raises(RunError, match=message):
        model.run([np.zeros(s, spec.dtype) for s, spec in zip(shapes, model.inputs, strict=True)])


def test_a_window_that_leaves_its_input_is_refused_unless_the_result_is_empty():
    text = main(
        "%a: T, %f: T, %o: T", "T", "%r = linalg.conv_1d ins(%a, %f : T, T) outs(%o : T) -> T"
    )
    text = text.replace("T", "tensor<?xi32>")
    ones = [np.ones(n, np.int32) for n in range(5)]
    assert_close(evaluate(text, ones[4], ones[3], ones[2]), [np.int32([4, 4])])
    assert_close(evaluate(text, ones[1], ones[3], ones[0]), [ones[0]])
    with pytest.raises(RunError, match="leaves an axis"):
        evaluate(text, ones[3], ones[3], ones[2])


def test_an_assert_in_a_body_fails_the_run():
    table, ids, scale = inputs_for(parse(PROGRAMS["captures"]))
    ids[3] = 8
    with pytest.raises(RunError, match="the row is out of range"):
        evaluate(PROGRAMS["captures"], table, ids, scale)


@pytest.mark.parametrize(
    ("check", "holds"),
    [
        ("expect_eq_const(%a, dense<[1.0, 0x7FC00000]> : T) : T", True),
        ("expect_eq_const(%a, dense<[1.00001, 0x7FC00000]> : T) : T", False),
        ("expect_almost_eq_const(%a, dense<[1.00001, 0x7FC00000]> : T) : T", True),
        ("expect_almost_eq_const(%a, dense<[1.1, 0x7FC00000]> : T) : T", False),
        ("expect_almost_eq_const(%a, dense<[1.1, 0x7FC00000]> : T, atol 0.2) : T", True),
        ("expect_almost_eq_const(%a, dense<[0x7F800000, 0x7FC00000]> : T, rtol 0.2) : T", False),
        ("expect_almost_eq(%a, %a) : T", True),
        ("expect_true(%one) : i32", True),
        ("expect_false(%one) : i32", False),
    ],
)
def test_expectations_become_asserts(check, holds):
    text = f"""func.func @test() {{
      %a = util.unfoldable_constant dense<[1.0, 0x7FC00000]> : T
      %one = util.unfoldable_constant 1 : i32
      check.{check}
      return
    }}""".replace("T", "tensor<2xf32>")
    model = tilewright.compile(parse(text), cache=False)
    if holds:
        assert model.run([]) == []
    else:
        with pytest.raises(RunError, match=r"check\.expect"):
            model.run([])


def test_an_importers_wrappers_leave_a_plain_function():
    text = """module {
      util.func public @net$async(%x: !hal.buffer_view, %wait: !hal.fence, %signal: !hal.fence)
          -> !hal.buffer_view attributes {inlining_policy = #util.inline.never} {
        %0 = hal.buffer_view.dim<%x : !hal.buffer_view>[0] : index
        %1 = util.assume.int %0<umin = 0, umax = 99> : index
        %2 = hal.tensor.import wait(%wait) => %x "x" : !hal.buffer_view -> tensor<?xf32>{%1}
        %3 = arith.negf %2 : tensor<?xf32>
        %4 = hal.tensor.barrier join(%3 : tensor<?xf32>) => %signal : !hal.fence
        %5 = hal.tensor.export %4 : tensor<?xf32>{%1} -> !hal.buffer_view
        util.return %5 : !hal.buffer_view
      }
      util.func public @net(%x: !hal.buffer_view) -> !hal.buffer_view attributes {iree.abi.stub} {
        %0 = util.null : !hal.fence
        %c0 = arith.constant 0 : index
        %c-1_i32 = arith.constant -1 : i32
        %device = hal.devices.get %c0 : !hal.device
        %fence = hal.fence.create device(%device : !hal.device) flags("None") : !hal.fence
        %1 = util.call @net$async(%x, %0, %fence)
          : (!hal.buffer_view, !hal.fence, !hal.fence) -> !hal.buffer_view
        %status = hal.fence.await until([%fence]) timeout_millis(%c-1_i32) flags("None") : i32
        util.return %1 : !hal.buffer_view
      }
    }"""
    assert_close(evaluate(text, np.float32([1, 2])), [np.float32([-1, -2])])


def test_names_signs_locations_and_attributes_are_kept():
    function = parse(PROGRAMS["aliases"], "a.mlir")["aliases"]
    assert function.inputs == (Port("left"), Port("b"), Port("c"))
    (op,) = function.body.ops
    assert op.origin == (Location("layer"),)
    assert dict(op.attributes)["note"].startswith("[[affine_map<(i, j, k) -> (i, k)>")
    assert dict(op.attributes)["flag"] == "unit"
    text = main("%a: tensor<2xui8>", "tensor<2xui8>", "  %r = arith.addi %a, %a : tensor<2xui8>")
    function = parse(text, "b.mlir")["main"]
    assert function.outputs == (Port("output0", unsigned=True),)
    assert function.body.ops[-1].origin == (Location("b.mlir", 2, 8),)


def test_a_splat_is_a_fill_and_a_large_constant_a_parameter():
    data = np.arange(2000, dtype=np.int32)
    body = f"""%a = arith.constant dense<"0x{data.tobytes().hex()}"> : T
    %b = arith.constant dense<3> : T
    %r = arith.muli %a, %b : T"""
    module = parse(main("", "T", body).replace("T", "tensor<2000xi32>"))
    assert len(ops_of(module, Parameter)) == len(ops_of(module, Fill)) == 1
    assert_close(evaluate(module), [data * 3])


@pytest.mark.parametrize("data", ["0x0501", "0x010001000000000001"])
def test_booleans_in_hexadecimal_take_a_bit_or_a_byte(data):
    text = main("", "T", f'%r = arith.constant dense<"{data}"> : T').replace("T", "tensor<9xi1>")
    assert np.flatnonzero(evaluate(text)[0]).tolist() == [0, 2, 8]


def test_a_loop_that_indexes_no_result_is_a_reduction_whatever_it_is_called():
    body = """%r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>],
        iterator_types = ["parallel"]} ins(%a : tensor<3xi32>) outs(%b : tensor<i32>) {
      ^bb0(%x: i32, %y: i32): linalg.yield %x : i32 } -> tensor<i32>"""
    module = parse(main("%a: tensor<3xi32>, %b: tensor<i32>", "tensor<i32>", body))
    assert ops_of(module, Generic)[0].reductions == {0}


def test_a_transform_script_and_other_functions_do_not_matter():
    text = """func.func @bad(%a: memref<2xf32>) { memref.dealloc %a : memref<2xf32>  return }
    func.func @good(%a: f32) -> f32 { return %a : f32 }
    module attributes {transform.with_named_sequence} {
      transform.named_sequence @__transform_main(%root: !transform.any_op) { transform.yield }
    }"""
    assert [function.name for function in parse(text, function="good").functions] == ["good"]
