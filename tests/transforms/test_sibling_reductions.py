import numpy as np

from tests.support.contractions import reduce
from tests.support.programs import build_module, check_pass, ops_of, tensor
from tilewright.ir.tensor import Generic
from tilewright.transforms.sibling_reductions import merge_sibling_reductions


def result_counts(main):
    result = check_pass(merge_sibling_reductions, build_module([tensor(5, 5)] * 2, main))
    return [len(op.results) for op in ops_of(result, Generic)]


def test_a_minimum_and_a_maximum_take_one_pass():
    def main(b, x, y):
        low = reduce(b, "minimumf", x, [1], np.inf)
        return low, reduce(b, "addf", low, [0], 0), reduce(b, "maximumf", x, [1], 0.5)

    assert result_counts(main) == [2, 1]


def test_reductions_of_other_data_or_axes_or_in_sequence_stay_apart():
    def main(b, x, y):
        cases = [("addf", x, 0), ("addf", y, 0), ("addf", x, 1), ("subf", x, 0)]
        return [reduce(b, name, value, [axis], 0) for name, value, axis in cases]

    assert result_counts(main) == [1, 1, 1, 1]
