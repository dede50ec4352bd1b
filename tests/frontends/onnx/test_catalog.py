from pathlib import Path

import onnx
import pytest

from tilewright.frontends.onnx.catalog import render


def test_the_page_of_ops_is_current():
    page = (Path(__file__).parents[3] / "docs" / "onnx-ops.md").read_text()
    if f" to {onnx.defs.onnx_opset_version()}." not in page:
        pytest.skip("the page is for another release of the onnx package")
    assert page == render()
