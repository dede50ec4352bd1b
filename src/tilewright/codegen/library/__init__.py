"""Links an artifact into a shared library with a C header. docs/deploy.md has the interface."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from tilewright.codegen.library.interface import header, wrapper_ir
from tilewright.codegen.library.support import support_assembly
from tilewright.codegen.link import compile_object
from tilewright.errors import ArtifactError, UnsupportedError
from tilewright.runtime.artifact import Artifact
from tilewright.runtime.files import replacing
from tilewright.runtime.pool import pool_ir
from tilewright.targets import Target

GLIBC = "2.17"
_EXPORTS = ("run", "set_threads", "release")


def require_linker() -> None:
    if find_spec("ziglang") is None:
        raise UnsupportedError(
            "linking a library needs an extra: pip install 'tilewright[library]'"
        )


def write_library(artifact: Artifact, path: str | os.PathLike[str]) -> Path:
    """Write `libname.so` and `libname.h`, with functions named `name_*`. Returns the header."""
    require_linker()
    path = Path(path)
    stem = re.sub(r"\.so(\.\d+)*$", "", path.name)
    name = re.sub(r"[^A-Za-z0-9]+", "_", stem.removeprefix("lib")).strip("_")
    if not name[:1].isalpha() or name == "tilewright":
        name = f"model_{name}".rstrip("_")
    header_path, text = path.parent / f"{stem}.h", header(artifact, name)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="tilewright-") as folder,
            replacing(header_path) as header_file,
            replacing(path) as library_file,
            _link(artifact, name, path.name, Path(folder)).open("rb") as linked,
        ):
            shutil.copyfileobj(linked, library_file)
            header_file.write(text.encode())
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ArtifactError(f"cannot write {path}: {reason}") from None
    return header_path


def _link(artifact: Artifact, name: str, file_name: str, folder: Path) -> Path:
    # The wrapper must run on any CPU, to say that the model cannot.
    baseline = Target(
        "baseline", f"{artifact.machine}-unknown-linux-gnu", "generic", frozenset(), 16, 16
    )
    sources = {
        "support.s": support_assembly(artifact, "weights.bin").encode(),
        "wrapper.o": compile_object(wrapper_ir(artifact, name), baseline),
        "pool.o": compile_object(pool_ir(artifact.machine), baseline),
        "model.o": artifact.code,
    }
    exports = " ".join(f"{name}_{function};" for function in _EXPORTS)
    others: dict[str, bytes | memoryview] = {
        "weights.bin": artifact.weights.data,
        "exports.map": f"{{ global: {exports} local: *; }};".encode(),
    }
    for file, content in (others | sources).items():
        (folder / file).write_bytes(content)
    # The pool's threads outlive a dlclose, hence nodelete.
    flags = "-dynamic -femit-bin=linked.so --version-script exports.map -z nodelete -z defs".split()
    run_zig("build-lib", artifact.machine, [*sources, *flags, f"-fsoname={file_name}"], folder)
    return folder / "linked.so"


def run_zig(command: str, machine: str, arguments: Sequence[str], folder: Path) -> None:
    """Builds against glibc alone. Zig's own run-time libraries would take seconds to compile."""
    flags = "-OReleaseFast -fstrip -fno-compiler-rt -fno-ubsan-rt -lc".split()
    caches = dict.fromkeys(("ZIG_LOCAL_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR"), str(folder / "cache"))
    target = ("-target", f"{machine}-linux-gnu.{GLIBC}")
    done = subprocess.run(
        [sys.executable, "-m", "ziglang", command, *target, *flags, *arguments],
        cwd=folder,
        env=os.environ | caches,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise ArtifactError(f"linking failed: {done.stderr.strip()[-2000:]}")
