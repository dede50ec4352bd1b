"""A compiled model, ready to be called from any number of threads."""

import os
import platform
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright.errors import ArtifactError, InputError, RunError
from tilewright.runtime import abi
from tilewright.runtime.artifact import Artifact, decode, write_artifact
from tilewright.runtime.bridge import UNFIT, shared_bridge
from tilewright.runtime.cpu import cpu_features
from tilewright.runtime.frame import Frame, Words
from tilewright.runtime.host import choose_threads
from tilewright.runtime.inputs import Inputs, conform, explain_shapes, in_order
from tilewright.runtime.loader import Library, load_object
from tilewright.runtime.memory import Array, out_of_memory
from tilewright.runtime.signature import TensorSpec


class KernelTime(NamedTuple):
    seconds: float
    calls: int


class Model:
    """Made by `tilewright.compile` and `tilewright.load`."""

    def __init__(
        self, artifact: Artifact, threads: int | None = None, weights: Sequence[Array] | None = None
    ) -> None:
        """`weights`, which must be contiguous, stand in for those in the artifact."""
        self.artifact = artifact
        self._weights = artifact.weight_arrays() if weights is None else list(weights)
        self._table = Words([weight.ctypes.data for weight in self._weights])
        self._names = [spec.name for spec in artifact.inputs]
        self._loaded: list[Library] = []
        self.threads = threads

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self.artifact.inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(self.artifact.outputs)

    @property
    def metadata(self) -> dict[str, str]:
        """What the source says about itself, such as an ONNX model's producer."""
        return dict(self.artifact.metadata)

    @property
    def threads(self) -> int:
        return self._threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        self._threads, self._chosen_threads = choose_threads(threads), threads
        self._forget_calls()

    def run(self, inputs: Inputs) -> list[Array]:
        """Takes the inputs in order or by name, and returns arrays that the caller owns."""
        kind = type(inputs)
        if kind is list or kind is tuple:
            return self._run(tuple(inputs))
        if kind is dict and len(inputs) == len(self._names):
            try:
                arrays = tuple([inputs[name] for name in self._names])  # type: ignore[call-overload]
            except KeyError:
                pass
            else:
                return self._run(arrays)
        return self._run(in_order(self.inputs, inputs))

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Returns the one result, or a tuple of several."""
        if named:
            given = dict(zip((spec.name for spec in self.inputs), arrays, strict=False))
            if len(given) < len(arrays) or not given.keys().isdisjoint(named):
                raise InputError(f"an input is given twice: the model takes {self._names}")
            arrays = in_order(self.inputs, given | named)
        results = self._run(arrays)
        return results[0] if len(results) == 1 else tuple(results)

    def run_unchecked(
        self, addresses: Sequence[int], shapes: Sequence[Sequence[int]]
    ) -> list[Array]:
        """Each address must hold aligned, row-major elements of its input's dtype and rank."""
        idle = self._idle
        frame = self._take_frame(idle)
        frame.point_at(addresses, shapes)
        return self._run_in(frame, frame, idle)

    def run_into(self, places: Sequence[Array | None]) -> None:
        """Run a model that has no inputs. Each output that has a place, as bytes, goes there."""
        frame = self.new_frame()
        for output, place in zip(frame.outputs, places, strict=True):
            if place is not None:
                output.words[abi.Buffer.DATA] = place.ctypes.data
                output.words[abi.Buffer.CAPACITY] = place.nbytes
        self._execute(frame, ())

    def time_kernels(self, inputs: Inputs, runs: int = 1) -> list[KernelTime]:
        """The total for each of `artifact.kernels` over `runs` runs, after one to warm up."""
        frame, arrays = self.new_frame(), conform(self.inputs, inputs)
        self._run_in(frame, arrays, [])
        timers = Words([0] * (3 + 2 * len(self.artifact.kernels)))
        frame.context[abi.Context.TIMERS] = timers.address
        for _ in range(runs):
            self._run_in(frame, arrays, [])
        totals, counts = timers.items[3::2], timers.items[4::2]
        return [KernelTime(total / 1e9, n) for total, n in zip(totals, counts, strict=True)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .twm file. It appears whole or not at all."""
        write_artifact(self.artifact, path)

    def with_weights(self, weights: Sequence[Array], threads: int | None = None) -> "Model":
        """A model that shares this one's code, and reads these contiguous arrays in place."""
        model = Model(self.artifact, threads, weights)
        model._loaded = [self.link()]
        return model

    def specialize(self, inputs: Sequence[Any]) -> "Model":
        """The compiled model that serves these inputs. It is this one, unless it compiles late."""
        return self

    def link(self) -> Library:
        """Load the code, which the first call otherwise does."""
        if not self._loaded:
            require_runnable(self.artifact)
            self._loaded.append(load_object(self.artifact.code, [abi.RUN]))
        # Of two threads that race to load it, both take the first.
        return self._loaded[0]

    def new_frame(self) -> Frame:
        entry, bridge = self.link()[abi.RUN], shared_bridge(self.artifact.runtime)
        return Frame(bridge, entry, self.artifact, self._table, self._threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (b"".join(self.artifact.encode()), self._chosen_threads)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<tilewright.Model ({inputs}) -> ({outputs})>"

    def _forget_calls(self) -> None:
        """A call that is in flight returns its frame to the old list, and so drops it too."""
        self._idle: list[Frame] = []

    def _run(self, arrays: tuple[Any, ...]) -> list[Array]:
        idle = self._idle
        return self._run_in(self._take_frame(idle), arrays, idle)

    def _take_frame(self, idle: list[Frame]) -> Frame:
        try:
            return idle.pop()
        except IndexError:
            pass
        return self.new_frame()

    def _run_in(self, frame: Frame, arrays: Any, idle: list[Frame]) -> list[Array]:
        try:
            for output in frame.outputs:
                if output.block is None:
                    output.reclaim()
            self._execute(frame, arrays)
            return [output.take() for output in frame.outputs]
        except MemoryError as error:
            raise out_of_memory(error) from None
        finally:
            idle.append(frame)

    def _execute(self, frame: Frame, arrays: Any) -> None:
        while status := frame.call(frame.address, arrays, frame):
            if status == UNFIT:
                arrays = conform(self.inputs, arrays)
            # After a Ctrl-C whose handler raises nothing, the run starts again.
            elif status != abi.Status.CANCELLED:
                raise self._failure(frame, status)

    def _failure(self, frame: Frame, status: int) -> Exception:
        message = frame.error() if status == abi.Status.FAILED else "out of memory"
        if not message.startswith(abi.INPUT_FAULT):
            return RunError(message)
        shapes = [record.shape.items.tolist() for record in frame.inputs]
        return InputError(explain_shapes(self.inputs, shapes, message))


def require_runnable(artifact: Artifact) -> None:
    if artifact.machine != platform.machine():
        raise ArtifactError(
            f"the model is compiled for {artifact.machine}, but this CPU is {platform.machine()}"
        )
    if missing := sorted(set(artifact.features) - cpu_features()):
        raise ArtifactError(
            f"the model is compiled for {artifact.target}, and this CPU lacks {', '.join(missing)}"
        )


def _unpickle(content: bytes, threads: int | None) -> Model:
    return Model(decode(content), threads)
