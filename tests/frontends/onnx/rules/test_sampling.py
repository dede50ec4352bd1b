import numpy as np
import pytest

from tests.support.onnx_models import check, check_op, compiled, floats, interpreted, parse, single

MODES = "half_pixel pytorch_half_pixel half_pixel_symmetric align_corners asymmetric".split()


@pytest.mark.parametrize("transformation", MODES)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("scales", [(2, 3), (0.7, 1.25)])
def test_resizing_dynamic_images(mode, transformation, scales):
    how = {"mode": mode, "coordinate_transformation_mode": transformation}
    check_op(
        "Resize", floats(1, 2, 10, 7), None, np.float32([1, 1, *scales]), dynamic=[2, 3], **how
    )


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing(mode):
    check_op("Resize", floats(1, 2, 17, 9), None, None, [1, 2, 5, 4], mode=mode, antialias=1)


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizing_before_opset_11(op, opset, mode):
    scales = np.float32([1, 1, 1.5, 2 if op == "Upsample" else 0.6])
    check_op(op, floats(1, 2, 4, 7), scales, opset=opset, mode=mode)


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding, corners):
    how = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    check_op("GridSample", floats(2, 3, 4, 5), floats(2, 6, 7, 2), fed=2, **how)


def test_grid_sample_rounds_before_it_reflects():
    grid = np.float32([[[[1.25, 0], [-1.25, 0], [1.5, 0]]]])
    check_op("GridSample", floats(1, 1, 2, 8), grid, mode="nearest", padding_mode="reflection")


@pytest.mark.parametrize("corners", [0, 1])
def test_affine_grid_of_one_image(corners):
    check_op("AffineGrid", floats(1, 2, 3), [1, 3, 4, 5], align_corners=corners)


BOXES = np.float32([[1, 2, 7, 5], [-3, 0, 4, 14], [5, 5, 5.5, 6]])


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(mode, ratio):
    how = {"output_height": 2, "output_width": 3, "sampling_ratio": ratio, "mode": mode}
    check_op("RoiAlign", floats(2, 3, 9, 10), BOXES, [1, 0, 1], fed=3, **how)


def test_max_roi_pool():
    boxes = np.hstack([np.float32([[1], [0], [1]]), BOXES])
    check_op("MaxRoiPool", floats(2, 3, 9, 10), boxes, fed=2, pooled_shape=[2, 3])


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(centred):
    """Boxes that nearly all overlap take several rounds of ranking."""
    model = parse(f"""g (float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most,
        float[1] overlap) => (y) <float[1] floor = {{-0.5}}> {{
        y = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, most, overlap, floor)
    }}""")
    feeds = (
        {
            "boxes": np.abs(floats(2, count, 4)),
            "scores": floats(2, 3, count).round(1),
            "most": np.array([most]),
            "overlap": np.float32([overlap]),
        }
        for count, most, overlap in [
            (40, 7, 0.2),
            (900, 9, 0),
            (900, 999, 0.5),
            (5, 0, 0.5),
            (0, 3, 1),
        ]
    )
    check(model, *feeds, native=True)


@pytest.mark.parametrize("length", [12, 400, 257])
def test_stft(length):
    signal, window = floats(2, 900, 1) / 10, floats(length)
    (found,) = interpreted(*single("STFT", signal, 100, window, dynamic=[1]))
    frames = np.lib.stride_tricks.sliding_window_view(signal[..., 0], length, 1)[:, ::100]
    expected = np.fft.rfft(frames.astype(float) * window)
    np.testing.assert_allclose(found[..., 0] + 1j * found[..., 1], expected, atol=1e-5)


@pytest.mark.parametrize(("length", "dynamic"), [(1031, []), (2 * 1031, []), (1, [1]), (777, [1])])
@pytest.mark.parametrize("inverse", [0, 1])
def test_dft_of_a_prime_or_dynamic_length(length, dynamic, inverse):
    x, run = floats(2, length, 2), compiled if (length, inverse) == (777, 0) else interpreted
    (found,) = run(*single("DFT", x, dynamic=dynamic, inverse=inverse))
    expected = (np.fft.ifft if inverse else np.fft.fft)(x @ [1, 1j])
    assert np.linalg.norm(found @ [1, 1j] - expected) < 1e-6 * np.linalg.norm(expected)


def test_a_negative_real_bin_lies_just_above_the_axis():
    (found,) = compiled(*single("STFT", floats(1, 400, 1), 5, np.hanning(20).astype(np.float32)))
    real, imaginary = np.moveaxis(found[..., [0, 10], :], -1, 0)
    np.testing.assert_array_equal(imaginary > 0, real < 0)
    assert np.abs(imaginary).max() < 1e-17
