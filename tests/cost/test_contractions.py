import numpy as np

from tests.support.onnx_models import check, floats, single


def test_an_operand_that_is_read_at_computed_indices_is_not_prefetched():
    boxes = np.float32([[0.25, 1.75, 6, 6.75], [3.75, 6.25, 7.25, 7.25]])
    how = {"output_height": 2, "output_width": 2, "spatial_scale": 0.5}
    check(*single("RoiAlign", floats(3, 9, 3, 1), boxes, [1, 0], **how), native=True)
