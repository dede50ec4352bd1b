"""A library's C interface: the header that declares it, and the LLVM text that implements it."""

from collections.abc import Iterable
from enum import IntEnum
from importlib import resources
from string import Template

from tilewright.codegen.llvm.text import byte_array
from tilewright.errors import UnsupportedError
from tilewright.runtime import abi, pool
from tilewright.runtime.artifact import Artifact
from tilewright.runtime.host import MAX_THREADS
from tilewright.runtime.signature import TensorSpec

MAX_RANK = 16
# A dtype's number is its position here plus one, so that a zeroed tensor has none.
_DTYPES = """bool int4 uint4 int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16
    float32 float64""".split()


class Status(IntEnum):
    """It extends `abi.Status`, but a library's runs are not cancelled."""

    OK = abi.Status.OK
    FAILED = abi.Status.FAILED
    OUT_OF_MEMORY = abi.Status.OUT_OF_MEMORY
    BAD_INPUT = 4
    UNSUPPORTED_CPU = 5


def header(artifact: Artifact, name: str) -> str:
    for spec in (*artifact.inputs, *artifact.outputs):
        if len(spec.shape) > MAX_RANK:
            raise UnsupportedError(f"a library takes at most {MAX_RANK} axes, but found {spec}")
    return _fill(
        "header.h.in",
        artifact,
        name=name,
        NAME=name.upper(),
        dtypes=",\n    ".join(f"TILEWRIGHT_{d.upper()} = {i}" for i, d in enumerate(_DTYPES, 1)),
        inputs=_ports(artifact.inputs),
        outputs=_ports(artifact.outputs),
    )


def wrapper_ir(artifact: Artifact, name: str) -> str:
    messages = {
        "no_memory": "out of memory",
        "no_tensors": "the array of inputs or of outputs is null",
        "wrong_cpu": f"this CPU lacks instructions of the library's target, {artifact.target}",
        "threads_variable": "TILEWRIGHT_THREADS",
        "quota_file": "/sys/fs/cgroup/cpu.max",
        "siblings_file": "/sys/devices/system/cpu/smt/active",
        "two_numbers": "%ld %ld",
        "read_mode": "re",
    }
    for i, spec in enumerate(artifact.inputs):
        messages[f"unfit.{i}"] = f"input {spec} has another dtype or rank, or a negative size"
        messages[f"unusable.{i}"] = f"the data of input {spec.name!r} is null or misaligned"
    inputs = (
        f"%Port {{ {_kind(spec)}, i64 {spec.dtype.itemsize}, ptr @unfit.{i}, ptr @unusable.{i} }}"
        for i, spec in enumerate(artifact.inputs)
    )
    outputs = (f"%Port {{ {_kind(spec)}, i64 0, ptr null, ptr null }}" for spec in artifact.outputs)
    return _fill(
        "wrapper.ll",
        artifact,
        name=name,
        entry=abi.RUN,
        parallel=pool.PARALLEL,
        budget=pool.BUDGET,
        max_threads=MAX_THREADS,
        scratch_count=artifact.scratch,
        inputs=", ".join(inputs),
        outputs=", ".join(outputs),
        strings="\n".join(
            f"@{label} = private constant {byte_array(_encode(text) + bytes(1))}"
            for label, text in messages.items()
        ),
    )


def _fill(file: str, artifact: Artifact, **fields: object) -> str:
    return Template(resources.files(__package__).joinpath(file).read_text()).substitute(
        {status.name: int(status) for status in Status},
        max_rank=MAX_RANK,
        input_count=len(artifact.inputs),
        output_count=len(artifact.outputs),
        **fields,
    )


def _kind(spec: TensorSpec) -> str:
    return f"i32 {_DTYPES.index(spec.dtype.name) + 1}, i32 {len(spec.shape)}"


def _ports(specs: Iterable[TensorSpec]) -> str:
    lines = []
    for spec in specs:
        sizes = ", ".join(str(size) if isinstance(size, int) else "-1" for size in spec.shape)
        kind = f"TILEWRIGHT_{spec.dtype.name.upper()}, {len(spec.shape)}"
        lines.append(f"    {{{_c_string(spec.name)}, {kind}, {{{sizes or 0}}}}},\n")
    return "".join(lines)


def _c_string(text: str) -> str:
    plain = (
        chr(byte) if bytes([byte]).isalnum() or byte in b"_.:- " else f"\\{byte:03o}"
        for byte in _encode(text)
    )
    return f'"{"".join(plain)}"'


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")
