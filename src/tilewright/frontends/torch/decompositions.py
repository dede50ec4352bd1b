"""PyTorch's own decompositions, for every op that has no rule."""

from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from tilewright.frontends.torch.composites import COMPOSITES
from tilewright.frontends.torch.importer import rule_for

# Core ATen keeps these, or does not know them.
_FURTHER = """_adaptive_avg_pool2d _native_batch_norm_legit _native_batch_norm_legit_functional
    _batch_norm_with_update_functional _batch_norm_no_update batch_norm_backward native_batch_norm
    native_batch_norm_backward native_group_norm native_group_norm_backward
    native_layer_norm_backward grid_sampler_2d col2im addmv dist linalg_vector_norm
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d
    upsample_bicubic2d upsample_trilinear3d reflection_pad1d_backward reflection_pad2d_backward
    diagonal_scatter _addmm_activation adaptive_max_pool2d bucketize narrow_copy permute_copy
    view_copy unbind_copy new_empty_strided tril_indices triu_indices""".split()


@cache
def decompositions() -> dict[Any, Any]:
    further = get_decompositions([getattr(torch.ops.aten, name) for name in _FURTHER])
    table = {**core_aten_decompositions(), **further, **COMPOSITES}
    return {op: function for op, function in table.items() if rule_for(op) is None}
