"""All other tests run the linker for this CPU, so these are about aarch64 and about damage."""

import contextlib
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tilewright import ArtifactError
from tilewright.codegen.link import compile_object
from tilewright.runtime import abi, elf, pool
from tilewright.runtime.artifact import read_artifact
from tilewright.runtime.loader import load_object
from tilewright.targets import TARGETS, host

BASE, IMAGE = 0x7000_0000, 0x10000
EXIT = struct.pack("<2I", 0xD2800BA8, 0xD4000001)  # mov x8, #93; svc #0
WIDTHS = {"i8": 1, "i16": 2, "i32": 4, "i64": 8}
PROGRAM = """
@far = internal global [20000 x i8] zeroinitializer
@pair = internal constant <2 x i64> <i64 0, i64 16>
@table = internal constant ptr @twice
@foreign = external global i32
declare void @leave(i64)
define internal i64 @twice(i64 %x) noinline section ".text.apart" {{
  %y = shl i64 %x, 1
  ret i64 %y
}}
{constants}
define void @start() nounwind {{
  store volatile i8 1, ptr getelementptr (i8, ptr @far, i64 19999)
  %pair = load volatile <2 x i64>, ptr @pair
  %sum0 = extractelement <2 x i64> %pair, i32 1
  {additions}
  %function = load volatile ptr, ptr @table
  %double = call i64 %function(i64 %sum4)
  %quadruple = call i64 @twice(i64 %double)
  %byte = load volatile i8, ptr @foreign
  %wide = zext i8 %byte to i64
  %status = sub i64 %wide, %quadruple
  call void @leave(i64 %status)
  unreachable
}}
""".format(
    constants="\n".join(f"@{t} = internal constant {t} {n}" for t, n in WIDTHS.items()),
    additions="\n".join(
        f"%{t} = load volatile {t}, ptr @{t}\n"
        f"%{t}.wide = {'zext' if t != 'i64' else 'bitcast'} {t} %{t} to i64\n"
        f"%sum{i + 1} = add i64 %sum{i}, %{t}.wide"
        for i, t in enumerate(WIDTHS)
    ),
)


@pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="needs qemu-user")
def test_every_kind_of_aarch64_relocation_reaches_its_symbol(tmp_path):
    """The image goes into an executable by hand, after `EXIT`, which is all that is foreign."""
    linked = elf.Object(compile_object(PROGRAM, TARGETS["aarch64"]))
    image = bytearray(linked.size)
    start = linked.link(memoryview(image), BASE + IMAGE, lambda _: BASE + 120)["start"]
    size = IMAGE + len(image)
    header = struct.pack("<7s9xHHIQQ12xHHH6x", b"\x7fELF\2\1\1", 2, 183, 1, start, 64, 64, 56, 1)
    segment = struct.pack("<IIQQQQQQ", 1, 7, 0, BASE, BASE, size, size, IMAGE)
    (tmp_path / "program").write_bytes((header + segment + EXIT).ljust(IMAGE, b"\0") + image)
    (tmp_path / "program").chmod(0o700)
    status = subprocess.call(["qemu-aarch64", tmp_path / "program"], timeout=60)
    assert status == EXIT[0] - 4 * (16 + sum(WIDTHS.values()))


def test_the_pool_and_a_released_model_link_for_aarch64():
    model = read_artifact(Path(__file__).with_name("version1-aarch64.twm")).code
    threads = compile_object(pool.pool_ir("aarch64"), TARGETS["aarch64"])
    for code, name in ((model, abi.RUN), (threads, pool.PARALLEL)):
        linked = elf.Object(code)
        symbols = linked.link(memoryview(bytearray(linked.size)), BASE, lambda _: 2**47)
        assert BASE < symbols[name] < BASE + linked.writable


def test_a_damaged_object_links_or_is_refused():
    code, rng = compile_object(pool.pool_ir(), host()), np.random.default_rng(0)
    linked = 0
    for _ in range(500):
        damaged = np.frombuffer(code, np.uint8).copy()
        damaged[rng.integers(len(code), size=8)] = rng.integers(256, size=8)
        with contextlib.suppress(ArtifactError):
            linked += bool(load_object(damaged.tobytes(), [pool.PARALLEL]))
    assert 0 < linked < 500
