import numpy as np
import onnx
import pytest

from tests.support.onnx_models import check, floats, interpreted, parse, single
from tilewright.errors import ParseError, UnsupportedError
from tilewright.frontends.onnx import import_onnx

HEADER = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'


def test_local_functions_take_attributes_and_defaults():
    model = parse(f"""g (float[n] x) => (y) {{ a = local.Twice<slope = 0.5>(x) y = local.Twice(a) }}
        {HEADER} Twice <slope: float = 0.25> (v) => (w) {{
            u = LeakyRelu<alpha: float = @slope>(v)
            w = Add(u, u)
        }}
    """)
    np.testing.assert_array_equal(interpreted(model, {"x": np.float32([-8, 1])})[0], [-4, 4])


def test_a_function_that_calls_itself_is_refused():
    model = parse(
        f"g (float[1] x) => (y) {{ y = local.F(x) }} {HEADER} F (v) => (w) {{ w = local.F(v) }}"
    )
    with pytest.raises(ParseError, match="calls itself"):
        import_onnx(model)


def test_nodes_may_be_out_of_order():
    check(parse("g (float[2] x) => (z) { z = Add(y, x) y = Exp(x) }"), {"x": floats(2)})


def test_a_long_chain_needs_no_deep_recursion():
    steps = " ".join(f"s{i + 1} = Neg(s{i})" for i in reversed(range(1200)))
    model = parse(f"g (float[n] x) => (y) {{ y = Reshape(x, s1200) {steps} s0 = Shape(x) }}")
    assert not import_onnx(model)["main"].body.ops


def test_all_unsupported_ops_are_listed_with_their_nodes():
    model = parse("""g (bool c, float[2] x) => (y) {
        [first] a = local.Mystery(x)
        y = If(c) <
            then_branch = t () => (p) { [second] p = StringNormalizer(a) },
            else_branch = e () => (q) { [third] q = local.Mystery(a) }>
    }""")
    with pytest.raises(
        UnsupportedError, match=r"(?s)StringNormalizer: 'second'.*Mystery: 'first', 'third'"
    ):
        import_onnx(model)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, missing)", "'missing' is not defined"),
        ("y = Add(x, y)", "'y' is not defined"),
        ("y = Add(x)", "too few"),
        ("y = Add(x, k)", "float32 and int64"),
        ("y = MatMul(x, x)", "3 and 2"),
        ("y = Concat(x, x)", "axis is missing"),
        ("y = Softmax<axis = 5>(x)", "axis 5"),
        ('y = Softmax<axis = "last">(x)', "must have type INT"),
        ("y = Transpose<perm = [0, 0]>(x)", "permutation"),
        ("y = Reshape(x, k)", "element counts"),
        ("y = Conv(x, x)", "does not fit"),
        ("y = MaxPool<kernel_shape = [2, 2]>(x)", "does not fit"),
    ],
)
def test_a_malformed_node_is_named(body, message):
    with pytest.raises(ParseError, match=f"node 'y'.*{message}"):
        import_onnx(parse(f"g (float[2, 3] x) => (y) <int64[1] k = {{5}}> {{ {body} }}"))


@pytest.mark.parametrize("type_", ["string[2]", "complex64[2]", "seq(float[2])"])
def test_an_input_of_another_type_is_named(type_):
    with pytest.raises(UnsupportedError, match="input 'x'"):
        import_onnx(parse(f"g ({type_} x) => (y) {{ y = Identity(x) }}"))


@pytest.mark.parametrize("opset", [6, onnx.defs.onnx_opset_version() + 1])
def test_opsets_out_of_range(opset):
    with pytest.raises(UnsupportedError, match="opset"):
        import_onnx(single("Add", floats(2), floats(2), opset=opset)[0])


def test_repeated_nodes_share_their_sizes_but_not_their_draws():
    model = parse("""g (float[n] x) => (a, b, y) {
        a = NonZero(x) b = NonZero(x)
        p = RandomUniformLike(x) q = RandomUniformLike(x) y = Sub(p, q)
    }""")
    a, b, _ = import_onnx(model)["main"].body.results
    assert a.shape == b.shape
    assert interpreted(model, {"x": floats(9)})[2].any()
