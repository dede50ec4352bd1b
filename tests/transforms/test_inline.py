import pytest

from tests.support.programs import build_function, check_pass, ops_of, tensor
from tests.support.structured import apply
from tilewright.errors import UnsupportedError
from tilewright.ir.control import Call, For
from tilewright.ir.core import Module
from tilewright.ir.dims import Symbol
from tilewright.transforms.inline import inline_calls


def test_each_copy_has_its_own_symbols():
    def grow(b, x):
        (x,) = b.loop(0, 2, [x], lambda b, _, x: apply(b, "addf", x, x))
        return b.concat([x, x], 0)

    def main(b, x):
        for name in "ab":
            x = b.value(Call, [x], tensor(Symbol(name)), "grow")
        return apply(b, "negf", x)

    n = Symbol("n")
    callee = build_function([tensor(Symbol("m"))], grow, "grow", public=False)
    result = check_pass(inline_calls, Module((build_function([tensor(n)], main), callee)))
    assert [function.name for function in result.functions] == ["main"]
    assert result["main"].body.results[0].shape == (4 * n,)
    assert len({loop.index for loop in ops_of(result, For)}) == 2


def caller(name, *callees):
    def body(b, x):
        for callee in callees:
            x = b.value(Call, [x], x.type, callee)
        return x

    return build_function([tensor(2)], body, name, public=name == "f0")


def test_recursion_is_refused():
    with pytest.raises(UnsupportedError, match=r"recursion.*f1"):
        inline_calls(Module((caller("f0", "f1"), caller("f1", "f2"), caller("f2", "f1"))))


def test_exponential_growth_is_refused():
    chain = [caller(f"f{i}", *[f"f{i + 1}"] * 2) for i in range(40)]
    with pytest.raises(UnsupportedError, match="more than"):
        inline_calls(Module((*chain, caller("f40"))))
