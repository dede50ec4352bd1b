from dataclasses import replace
from functools import partial

import pytest

from tests.support.contractions import conv, einsum, matmul, multiply_add, reasons, reduce
from tests.support.programs import build_module, check_pass, ops_of, tensor
from tilewright.errors import InputError
from tilewright.ir.dims import Symbol
from tilewright.ir.tensor import Fill, Generic, SetEncoding, UnsetEncoding
from tilewright.ir.types import I8, I32
from tilewright.transforms.layout.set_encoding import fixed_padding, set_encoding


def encoded(module, *factor):
    result = check_pass(partial(set_encoding, control=fixed_padding(*factor)), module)
    return result, [value.tensor.encoding for value in ops_of(result, Generic)[0].operands]


def test_each_operand_is_wrapped_and_the_result_keeps_its_sizes():
    m = Symbol("m")
    types = [tensor(m, 40), tensor(40, 50), tensor(m, 50)]
    result, encodings = encoded(build_module(types, lambda b, x, y, c: matmul(b, x, y, init=c)))
    assert [encoding.role for encoding in encodings] == ["lhs", "rhs", "result"]
    assert encodings[0].maps == ops_of(result, Generic)[0].maps
    assert len(ops_of(result, SetEncoding)) == 3
    assert ops_of(result, UnsetEncoding)[0].types == (types[2],)


def test_a_fill_takes_the_encoding_itself():
    result, _ = encoded(build_module([tensor(4, 4)] * 2, matmul))
    assert ops_of(result, Fill)[0].result.tensor.encoding.role == "result"
    assert len(ops_of(result, SetEncoding)) == 2


def test_element_types_and_signs_are_recorded():
    body = partial(multiply_add, unsigned=(False, True))
    main = partial(matmul, body=body, element=I32)
    _, (encoding, *_) = encoded(build_module([tensor(4, 4, element=I8)] * 2, main))
    assert (encoding.elements, encoding.unsigned) == ((I8, I8, I32), (False, True))


@pytest.mark.parametrize(
    ("spec", "m", "n", "factor", "padding"),
    [
        ("mk,kn->mn", 100, 32, 32, (32, 32, 32)),
        ("km,nk->mn", 5, 100, 32, (8, 32, 32)),
        ("mk,kn->nm", 20, 3, 32, (32, 4, 32)),
        ("mk,kn->mn", 2, 2, 16, (2, 16, 16)),
        ("mk,kn->mn", Symbol("m"), 16, 32, (32, 16, 32)),
        ("mk,k->m", 5, None, 32, (32, 1, 32)),
        ("k,kn->n", None, 100, 32, (1, 32, 32)),
        ("bmk,bkn->bmn", 0, 40, 32, (1, 32, 32)),
        ("bmkl,lkn->bmn", 3, 40, 32, (8, 32, 32)),
    ],
)
def test_a_narrow_dimension_is_padded_less(spec, m, n, factor, padding):
    sizes = {"b": 2, "m": m, "n": n, "k": 3, "l": 2}
    types = [tensor(*map(sizes.get, term)) for term in spec.split("->")[0].split(",")]
    _, encodings = encoded(build_module(types, lambda b, x, y: einsum(b, spec, x, y)), factor)
    assert {encoding.padding for encoding in encodings} == {padding}


def test_a_convolution_is_encoded():
    _, encodings = encoded(build_module([tensor(1, 3, 6, 6), tensor(4, 3, 3, 3)], conv))
    assert all(encodings)


def max_plus(b, x, y, out):
    return b.arith("maximumf", out, b.arith("addf", x, y))


def scheduled(b, x, y):
    return b.append(replace(matmul(b, x, y).op, attributes=(("compilation_info", "#info"),)))


@pytest.mark.parametrize(
    ("main", "reason"),
    [
        (scheduled, "preset schedule"),
        (partial(matmul, body=max_plus), "the body is not"),
        (lambda b, x, y: einsum(b, "bk,bk->b", x, y), "neither an M nor an N"),
        (lambda b, x, y: einsum(b, "mk,nl->mn", x, y), "no K dimension"),
        (lambda b, x, y: reduce(b, "addf", x, [0], 0), "not a contraction"),
    ],
)
def test_reasons_to_decline(main, reason):
    module = build_module([tensor(4, 4)] * 2, main)
    assert reason in reasons(set_encoding, module, fixed_padding())
    assert not ops_of(set_encoding(module, fixed_padding()), SetEncoding)


def test_an_encoded_op_is_left_alone():
    result, _ = encoded(build_module([tensor(4, 4)] * 2, matmul))
    assert "already has an encoding" in reasons(set_encoding, result, fixed_padding())


def test_a_bad_pad_factor_is_refused():
    with pytest.raises(InputError, match="pad-factor"):
        fixed_padding(0)
