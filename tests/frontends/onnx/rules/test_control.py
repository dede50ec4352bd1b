import numpy as np
import pytest

from tests.support.onnx_models import check, floats, interpreted, parse
from tilewright.errors import RunError


def test_branches_may_differ_in_size():
    model = parse("""g (bool c, float[n] x) => (float[?] y) {
        y = If(c) <
            then_branch = a () => (float[?] p) { p = Concat<axis = 0>(x, x) },
            else_branch = b () => (float[?] q) { q = Neg(x) }>
    }""")
    check(model, *({"c": np.array(c), "x": floats(3)} for c in (True, False)), native=True)


def test_a_loop_stops_on_data_and_stacks_its_rows():
    model = parse("""g (int64 most, float[n] x) => (float[n] y, float[?, n] rows) <bool go = {1}> {
        y, rows = Loop(most, go, x) <
            body = b (int64 i, bool c, float[n] v) => (bool more, float[n] w, float[n] row)
            <float limit = {20}> {
                w = Add(v, v)
                top = ReduceMax<keepdims = 0>(w)
                more = Less(top, limit)
                row = Mul(w, x)
            }>
    }""")
    check(model, *({"most": np.array(n), "x": np.float32([1, -2])} for n in (2, 99)), native=True)


def test_a_carried_tensor_may_grow():
    model = parse("""g (int64 count, float[2] x) => (float[?] y, int64[?] turns) {
        y, turns = Loop(count, , x) <
            body = b (int64 i, bool c, float[?] v) => (bool more, float[?] w, int64 turn) {
                more = Identity(c)
                w = Concat<axis = 0>(v, x)
                turn = Identity(i)
            }>
    }""")
    check(model, *({"count": np.array(n), "x": floats(2)} for n in (0, 1, 4)), native=True)


def appending(count, join, position=""):
    return parse(f"""g (float[n, 2] x) => (y) <int64 three = {{3}}, int64 zero = {{0}}> {{
        none = SequenceEmpty()
        size = Size(x)
        all = Loop({count}, , none) <
            body = b (int64 i, bool c, seq(float[n, 2]) s) => (bool more, seq(float[n, 2]) t) {{
                more = Identity(c)
                k = Cast<to = 1>(i)
                v = Mul(x, k)
                t = SequenceInsert(s, v {position})
            }}>
        y = {join}
    }}""")


@pytest.mark.parametrize("how", ["axis = 1, new_axis = 1", "axis = 0", "axis = -1"])
def test_a_loop_of_any_length_may_append_to_a_sequence(how):
    check(appending("size", f"ConcatFromSequence<{how}>(all)"), {"x": floats(4, 2)})


@pytest.mark.parametrize("position", ["", ", zero"])
def test_a_short_loop_may_do_anything_to_a_sequence(position):
    check(appending("three", "SequenceAt(all, zero)", position), {"x": floats(4, 2)})


@pytest.mark.parametrize("back", [0, 1])
def test_scan_along_another_axis(back):
    model = parse(f"""g (float[2] s, float[2, n] x) => (last, all) {{
        last, all = Scan(s, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [{back}],
            scan_output_axes = [-1], scan_output_directions = [{1 - back}],
            body = b (float[2] a, float[2] v) => (float[2] t, float[2] u) {{
                t = Sub(v, a)
                u = Mul(t, v)
            }}>
    }}""")
    check(model, {"s": floats(2), "x": floats(2, 5)})


@pytest.mark.parametrize("misfit", [0, 1])
def test_a_branch_that_does_not_fit_fails_only_if_it_is_taken(misfit):
    other, unfit = ("then", "else") if misfit == 0 else ("else", "then")
    model = parse(f"""g (bool c, float[2, 3] x) => (y) {{ y = If(c) <
        {other}_branch = a () => (p) {{ p = Neg(x) }},
        {unfit}_branch = b () => (q) {{ q = MatMul(x, x) }}>
    }}""")
    x = floats(2, 3)
    np.testing.assert_array_equal(interpreted(model, {"c": np.array(not misfit), "x": x})[0], -x)
    with pytest.raises(RunError, match=r"MatMul.*3 and 2"):
        interpreted(model, {"c": np.array(bool(misfit)), "x": x})
