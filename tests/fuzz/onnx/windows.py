"""Steps for ONNX's ops on images: convolutions, pooling and sampling."""

import operator

import numpy as np

from tests.fuzz.drafting import need
from tests.fuzz.graph import BLEND, CHOICE, EXACT
from tests.fuzz.onnx.graph import BYTES


def window(d, x, dilated=True):
    """The attributes of a window that fits `x` once it is padded."""
    kernel, strides, gaps, low, high = [], [], [], [], []
    auto = d.one_of(None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID")
    for size in x.least[2:]:
        taps, gap = d.one_of(1, 2, 3, 3, 4), d.one_of(1, 1, 1, 2) if dilated else 1
        pads = [0, 0] if auto else [d.rng.randrange(taps) for _ in range(2)]
        if (taps - 1) * gap >= size + sum(pads) and auto in (None, "VALID"):
            taps, pads = 1, [0, 0]
        numbers = taps, d.one_of(1, 1, 2, 3), gap, *pads
        for values, number in zip((kernel, strides, gaps, low, high), numbers, strict=True):
            values.append(number)
    settings = {"kernel_shape": kernel, "strides": d.one_of(strides, strides, None)}
    return settings | {"dilations": gaps, "auto_pad": auto, "pads": None if auto else low + high}


def image(d, dtypes, accuracy=EXACT):
    return d.tensor(dtypes, [3, 3, 4, 4, 4, 5], accuracy, empty=False)


def convolution(d):
    name = d.one_of("Conv", "Conv", "ConvTranspose", "ConvTranspose", "ConvInteger")
    x = image(d, BYTES) if name == "ConvInteger" else image(d, ["float32"], BLEND)
    channels, settings = x.shape[1], window(d, x)
    need(isinstance(channels, int))
    groups = d.rng.choice([n for n in (1, 1, 2, 3, channels) if channels % n == 0])
    each, kernel = d.one_of(1, 2, 3, 5), settings["kernel_shape"]
    sizes = [channels, each] if name == "ConvTranspose" else [groups * each, channels // groups]
    weights = d.operand([*sizes, *kernel], x.dtype, BLEND, constant=0.7)
    settings |= {"kernel_shape": d.maybe(kernel), "group": groups}
    if name == "ConvInteger":
        settings |= {f"{n}_zero_point": d.maybe(d.operand((), x.dtype)) for n in "xw"}
    if name == "ConvTranspose" and settings["strides"]:
        settings["output_padding"] = d.maybe([d.rng.randrange(n) for n in settings["strides"]])
        # ONNX Runtime's result is too short if the padding that SAME asks for is negative.
        covered = all(map(operator.ge, kernel, settings["strides"]))
        need(covered or settings["auto_pad"] in (None, "VALID"))
    bias = d.maybe(d.operand([groups * each], x.dtype, BLEND))
    return d.op(name, x, weights, B=bias, accuracy=BLEND, **settings)


def pooling(d):
    name = d.one_of("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool")
    accuracy = CHOICE if name == "MaxPool" else BLEND
    x = image(d, ["float32"] * 4 + list(BYTES) * (name == "MaxPool"), accuracy)
    if d.chance(0.15):
        return d.op(f"Global{name}", x, p=d.maybe(1), accuracy=accuracy)
    # A dilated window can miss an axis of one element, and what it gives then is not specified.
    settings = window(d, x, "dilations" in d.schema(name).attributes and min(x.least[2:]) > 1)
    settings |= {"count_include_pad": d.maybe(1), "p": d.maybe(d.one_of(1, 3))}
    settings |= {"ceil_mode": None if settings["auto_pad"] else d.maybe(1)}
    outputs = d.one_of(1, 2) if name == "MaxPool" else 1
    return d.op(name, x, storage_order=d.maybe(1), outputs=outputs, accuracy=accuracy, **settings)


def resize(d):
    x = d.tensor(["float32"], [2, 4, 4], BLEND, empty=False)
    if d.opset < 11:
        scales = np.float32([1] * (x.rank - 2) + [d.one_of(1, 1.5, 2, 3) for _ in range(2)])
        name, mode = "Resize" if d.opset == 10 else "Upsample", d.maybe("linear")
        return d.op(name, x, scales=scales, mode=mode, accuracy=BLEND)
    mode, axes = d.one_of("nearest", "nearest", "linear", "cubic"), [x.rank - 2, x.rank - 1]
    coordinates = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    coordinates += ["half_pixel_symmetric"] * (d.opset >= 19)
    named = d.opset >= 18 and d.chance(0.4)
    outer = [] if named else list(x.least[:-2])
    settings = {
        "mode": mode,
        "axes": d.rng.sample(axes, 2) if named else None,
        "coordinate_transformation_mode": d.rng.choice(coordinates),
        "nearest_mode": d.one_of(None, "round_prefer_ceil", "floor", "ceil"),
        "cubic_coeff_a": d.maybe(-0.5),
        "exclude_outside": d.maybe(1) if mode == "cubic" else None,
        "antialias": d.one_of(None, None, 1) if mode != "nearest" else None,
        "roi": np.float32([]) if d.opset < 13 else None,
    }
    if d.chance(0.5):
        factors = [d.one_of(0.5, 0.75, 1, 1.5, 2, 3) for _ in axes]
        settings["scales"] = np.float32([1] * len(outer) + factors)
    else:
        need(named or x.shape[:-2] == x.least[:-2])
        settings["scales"] = settings["roi"]
        settings["sizes"] = outer + [d.rng.randint(1, 9) for _ in axes]
        policy = d.one_of(None, "not_larger", "not_smaller")
        settings["keep_aspect_ratio_policy"] = policy if named else None
    return d.op("Resize", x, accuracy=BLEND, **settings)


def grid_sample(d):
    x = d.tensor(["float32"], [4], BLEND, empty=False)
    shape = [x.shape[0], d.rng.randint(1, 4), d.rng.randint(1, 4), 2]
    grid = d.drawn(shape, lambda sizes: np.float32(d.numbers().integers(-14, 15, sizes) / 8))
    mode = d.one_of("nearest", *("bi" * (d.opset < 20) + name for name in ("linear", "cubic")))
    settings = {"padding_mode": d.one_of(None, "border", "reflection"), "align_corners": d.maybe(1)}
    return d.op("GridSample", x, grid, mode=mode, accuracy=BLEND, **settings)


def regions(d):
    x, count = d.tensor(["float32"], [4], BLEND, empty=False), d.rng.randint(1, 3)
    boxes = d.drawn([count, 4], lambda n: np.sort(d.data(n, "float32", "quarters") + 3))
    settings = {
        "output_height": d.rng.randint(1, 3),
        "output_width": d.maybe(2),
        "sampling_ratio": d.maybe(2),
        "spatial_scale": d.maybe(0.5),
        "coordinate_transformation_mode": d.maybe("output_half_pixel"),
    }
    return d.op("RoiAlign", x, boxes, d.between(0, x.least[0], [count]), accuracy=BLEND, **settings)


def suppression(d):
    batch, count, classes = d.one_of(1, 2), d.size(), d.one_of(1, 2, 3)
    boxes = d.between(1, 9, [batch, count, 4], "float32")

    def distinct(shape):
        return np.float32(d.numbers().permutation(np.prod(shape)).reshape(shape))

    settings = {
        "max_output_boxes_per_class": [d.one_of(0, 1, 3, 2**40)],
        "iou_threshold": d.maybe(np.float32([0.2137])),
        "score_threshold": d.maybe(np.float32([2.5])),
        "center_point_box": d.maybe(1),
    }
    return d.op("NonMaxSuppression", boxes, d.drawn([batch, classes, count], distinct), **settings)
