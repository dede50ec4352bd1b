"""Takes an imported module to an artifact. Each step is done when it is first asked for."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import accumulate

import numpy as np

from tilewright import pipeline, targets
from tilewright.api.importing import SNAPSHOT, detach_dependencies, import_module, is_snapshot
from tilewright.api.lazy import lazy
from tilewright.api.request import Request
from tilewright.codegen.driver.entry import parameters_of
from tilewright.codegen.driver.outline import kernels_of
from tilewright.codegen.driver.records import SCRATCH_COUNT
from tilewright.codegen.link import compile_object
from tilewright.codegen.llvm import emit_llvm
from tilewright.errors import InputError
from tilewright.ir import dims
from tilewright.ir.builder import build_block
from tilewright.ir.core import Function, Module, Port, Value
from tilewright.ir.tensor import Parameter
from tilewright.ir.types import I8, TensorType
from tilewright.pipeline import Options, seldom_collecting
from tilewright.runtime import abi
from tilewright.runtime.artifact import Artifact, decode
from tilewright.runtime.bridge import shared_bridge
from tilewright.runtime.cache import Cache
from tilewright.runtime.memory import Array, Block
from tilewright.runtime.model import Model
from tilewright.runtime.signature import TensorSpec

Observer = Callable[[str, Module], None]


@seldom_collecting()
def build_artifact(request: Request, threads: int | None = None) -> Artifact:
    """Compile, and leave the result in the cache."""
    options = options_of(request)
    module, files = detach_dependencies(import_module(request), request.source)
    artifact = Build(module, options, request.observe).artifact(threads=threads)
    if request.key is None:
        return artifact
    # A file that changed meanwhile would file one model under the hash of another.
    path = request.source.path
    if path is None or (request.has_files({path.name: (request.digest or b"").hex(), **files})):
        Cache.from_environment().store(request.key, replace(artifact, dependencies=files))
    return artifact


def options_of(request: Request) -> Options:
    return Options(
        targets.find_target(request.target),
        fast_math=bool(request.fast_math),
        precision=request.precision,
        disabled=request.disabled,
    )


class Build:
    def __init__(self, module: Module, options: Options, observe: Observer | None = None) -> None:
        self.module, self.options, self._observe = module, options, observe

    @lazy
    def scheduled(self) -> Module:
        """The last form on tensors. `kernels_of` its `main` are what `time_kernels` times."""
        return pipeline.lower(self.module, self.options, stop="schedule", observe=self._observe)

    @lazy
    def lowered(self) -> Module:
        """`main` alone, on buffers. The weights that it takes are packed already."""
        if is_snapshot(self.module):
            return self.module
        alone = replace(self.scheduled, functions=(self.scheduled["main"],))
        return pipeline.lower(alone, self.options, observe=self._observe)

    @lazy
    @seldom_collecting()
    def llvm(self) -> str:
        return emit_llvm(self.lowered, self.options.target)

    def artifact(self, threads: int | None = None) -> Artifact:
        if is_snapshot(self.module):
            return self._resume()
        parameters = list(parameters_of(self.scheduled["main"]).values())
        sizes = [_byte_count(op) for op in parameters]
        *offsets, total = accumulate((n + -n % abi.ALIGNMENT for n in sizes), initial=0)
        image = Block(total).array((total,), np.dtype(np.uint8))
        packed: dict[str, Array] = {}
        for op, offset, size in zip(parameters, offsets, sizes, strict=True):
            place = image[offset : offset + size]
            if op.array is None:
                packed[op.name] = place
            else:
                place[:] = _contents(op)
        if packed:
            self._pack(packed, threads)
        return replace(self.bare, offsets=tuple(offsets), weights=image)

    def snapshot(self) -> Module:
        """`lowered`, and one more function whose weight is the artifact without its code."""
        codeless = replace(self.artifact(), code=b"", runtime={})
        rest = np.frombuffer(b"".join(codeless.encode()), np.int8)
        type_ = TensorType(rest.shape, I8)
        body = build_block((), lambda b: b.value(Parameter, (), type_, SNAPSHOT, rest))
        code = (function for function in self.lowered.functions if function.name != SNAPSHOT)
        return replace(self.lowered, functions=(*code, Function(SNAPSHOT, body, public=False)))

    def _resume(self) -> Artifact:
        (op,) = parameters_of(self.module[SNAPSHOT]).values()
        rest = decode(_contents(op).tobytes(), "the module's saved signature")
        if rest.features != tuple(sorted(self.options.target.features)):
            raise InputError(
                f"the module's loops are for another CPU: its target was {rest.target}"
            )
        return replace(rest, code=self._code.result())

    @lazy
    def _code(self) -> Future[bytes]:
        text = self.llvm
        return _in_background(lambda: compile_object(text, self.options.target))

    @lazy
    def bare(self) -> Artifact:
        """The artifact, but for its weights."""
        main, target = self.scheduled["main"], self.options.target
        return Artifact(
            target=target.name,
            machine=target.triple.split("-")[0],
            features=tuple(sorted(target.features)),
            inputs=_specs(main.inputs, main.body.arguments),
            outputs=_specs(main.outputs, main.body.results),
            scratch=int(self.lowered.metadata[SCRATCH_COUNT]),
            kernels=tuple(tuple(map(str, op.origin)) for op in kernels_of(main)),
            code=self._code.result(),
            metadata=dict(self.module.metadata),
            runtime=shared_bridge({}).saved,
        )

    @lazy
    def prepare(self) -> "Build":
        """`prepare` runs here and now, whatever CPU the model is for."""
        function = replace(self.scheduled["prepare"], name="main")
        options = replace(self.options, target=targets.host())
        return Build(replace(self.scheduled, functions=(function,)), options)

    def _pack(self, places: Mapping[str, Array], threads: int | None) -> None:
        functions = (f for f in self.scheduled.functions if f.name == "prepare")
        for name in sorted(places.keys() - {port.name for f in functions for port in f.outputs}):
            raise InputError(f"the module holds no value for the weight {name!r}")
        build = self.prepare
        sources = [_contents(op) for op in parameters_of(build.module["main"]).values()]
        # LLVM compiles `prepare` while Python lowers `main`, and `main` while `prepare` runs.
        shared_bridge({})
        _ = build._code, self._code
        model = Model(build.bare, threads, sources)
        model.run_into([places.get(spec.name) for spec in model.outputs])


def _specs(ports: Sequence[Port], values: Sequence[Value]) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(
            port.name,
            tuple(size if isinstance(size, int) else str(size) for size in value.shape),
            value.element.dtype(port.unsigned),
        )
        for port, value in zip(ports, values, strict=True)
    )


def _byte_count(op: Parameter) -> int:
    return dims.evaluate(dims.product(op.result.shape), {}) * op.result.element.bytes


def _contents(op: Parameter) -> Array:
    """The bytes of a parameter, in row-major order and aligned to its element."""
    array = op.array
    if array is None:
        raise InputError(f"the module holds no value for the weight {op.name!r}")
    if array.nbytes != _byte_count(op) or array.itemsize != op.result.element.bytes:
        raise InputError(f"weight {op.name!r} is {array.dtype}{array.shape}, not {op.result.type}")
    return np.require(array, requirements=["C", "A"]).reshape(-1).view(np.uint8)


def _in_background(work: Callable[[], bytes]) -> Future[bytes]:
    """LLVM does not return to Python for seconds at a time, so Ctrl-C must not wait for it."""
    outcome: Future[bytes] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="tilewright-llvm", daemon=True).start()
    return outcome
