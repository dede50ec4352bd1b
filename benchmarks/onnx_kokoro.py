"""Checks the published Kokoro stage by stage: `python -m benchmarks.onnx_kokoro`.

Its waveform cannot be compared directly. The decoder is fed the phases of a short-time spectrum,
which jump between pi and -pi with the rounding of an imaginary part. So the stages before the
phases are compared, and then the rest of the model, by giving ONNX Runtime Tilewright's phases.
"""

import sys
from collections.abc import Mapping

import onnx

import tilewright
from benchmarks.onnx_models import KOKORO_VOICE, spectrogram
from tilewright.ir.types import Array
from tilewright.profiling.timing import relative_error

PHASES = "/decoder/decoder/generator/Where_1_output_0"
# The sines are of angles in the thousands, which magnifies their rounding as many times.
STAGES = {
    "/decoder/decoder/decode.3/Div_4_output_0": ("decoder features", 1e-4),
    "/decoder/decoder/generator/f0_upsamp/Resize_output_0": ("pitch", 1e-4),
    "/decoder/decoder/generator/m_source/l_sin_gen/Resize_1_output_0": ("angles", 1e-4),
    "/decoder/decoder/generator/STFT_output_0": ("spectrum of their sines", 2e-2),
    PHASES: ("phases", float("inf")),
}


def _reference(model: onnx.ModelProto, feed: Mapping[str, Array], optimise: bool) -> list[Array]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return list(onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed))


def _given_phases(model: onnx.ModelProto, phases: Array) -> onnx.ModelProto:
    next(node for node in model.graph.node if PHASES in node.output).output[0] = "unused"
    model.graph.initializer.append(onnx.numpy_helper.from_array(phases, PHASES))
    return model


def main() -> bool:
    model, feed = onnx.load(KOKORO_VOICE.onnx()), KOKORO_VOICE.inputs()
    model.graph.output.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in STAGES
    )
    ours = tilewright.compile(model).run(feed)
    theirs, plain = (_reference(model, feed, optimise) for optimise in (True, False))
    runs = ours, plain, theirs
    rows = [(*stage, [run[i] for run in runs]) for i, stage in enumerate(STAGES.values(), 1)]
    rows.append(("waveform", float("inf"), [run[0] for run in runs]))
    rows.append(("spectrogram", float("inf"), [spectrogram(run[0]) for run in runs]))
    model = _given_phases(model, ours[-1])
    given = (_reference(model, feed, optimise)[0] for optimise in (False, True))
    rows.append(("waveform, from the same phases", 2e-2, [ours[0], *given]))
    print("| Error against ORT | Tilewright | ORT, not optimised |\n| --- | --: | --: |")
    for title, _, (*found, expected) in rows:
        print("|", title, *(f"| {relative_error(x, expected):.1e}" for x in found), "|")
    return all(relative_error(x, expected) <= allowed for _, allowed, (x, _, expected) in rows)


if __name__ == "__main__":
    sys.exit(not main())
