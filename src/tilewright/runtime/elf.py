"""Links one ELF object for a given address.

LLVM's own linker would do, but to load LLVM takes longer than a small model needs for its first
result, and 50 MB. Released artifacts depend on this file: kinds of relocation are only ever added.
"""

import mmap
import struct
from collections.abc import Callable
from typing import NamedTuple

_HEADER = struct.Struct("<6s10xHH20xQ12xH2x")
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<I2xHQ8x")
_RELOCATION = struct.Struct("<QIIq")
_MAGIC, _RELOCATABLE = b"\x7fELF\x02\x01", 1
_SYMBOLS, _RELOCATIONS, _ZEROS = 2, 4, 8
_WRITTEN, _LOADED = 1, 2
_X86_64, _AARCH64 = 62, 183

_CELL = struct.Struct("<8sQ")
"""A jump through the word that follows, and a symbol's address: its entry in the PLT and GOT."""
_JUMPS = {
    _X86_64: bytes.fromhex("ff2502000000cccc"),  # jmp *2(%rip)
    _AARCH64: bytes.fromhex("5000005800021fd6"),  # ldr x16, 8; br x16
}
# The numbers of the relocations, from each architecture's ABI.
_ABS64, _REL64 = {1, 257}, {24, 260}
_REL32 = {2, 4, 9, 41, 42, 261}
_BRANCH26, _PAGE21 = {282, 283}, {275, 311}
_LOW12_SHIFTS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4, 312: 3}
_CALLS, _THROUGH_GOT = {4, 282, 283}, {9, 41, 42, 311, 312}


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    target: int
    alignment: int


class Object:
    """Its image holds the code and the constants up to `writable`, and then the variables.

    Damage raises ValueError, LookupError or `struct.error`.
    """

    def __init__(self, content: bytes) -> None:
        magic, kind, machine, table, count = _HEADER.unpack_from(content)
        if (magic, kind) != (_MAGIC, _RELOCATABLE) or machine not in _JUMPS:
            raise ValueError("it is not an ELF object for x86-64 or aarch64")
        self._content, self._jump = content, _JUMPS[machine]
        rows = _SECTION.iter_unpack(content[table : table + count * _SECTION.size])
        self._sections = list(map(_Section._make, rows))
        (symbols,) = (section for section in self._sections if section.kind == _SYMBOLS)
        names = self._read(self._sections[symbols.link])
        self._symbols = [
            (names[name : names.index(0, name)].decode(), section, offset)
            for name, section, offset in _SYMBOL.iter_unpack(self._read(symbols))
        ]
        self._starts: dict[int, int] = {}
        end = self._lay_out(len(self._symbols) * _CELL.size, _LOADED)
        self.writable = end + -end % mmap.PAGESIZE
        self.size = self._lay_out(self.writable, _LOADED | _WRITTEN)

    def link(self, image: memoryview, base: int, find: Callable[[str], int]) -> dict[str, int]:
        """Fill zeroed memory that is to lie at `base`, and return the address of each symbol.

        `find` gives the address of one that the object does not define.
        """
        for number, start in self._starts.items():
            if (section := self._sections[number]).kind != _ZEROS:
                image[start : start + section.size] = self._read(section)
        addresses = {
            number: base + self._starts[section] + offset if section else find(name)
            for number, (name, section, offset) in enumerate(self._symbols)
            if section in self._starts or (name and not section)
        }
        for section in self._sections:
            if section.kind != _RELOCATIONS or section.target not in self._starts:
                continue
            for offset, kind, number, addend in _RELOCATION.iter_unpack(self._read(section)):
                address, is_foreign = addresses[number], not self._symbols[number][1]
                if kind in _THROUGH_GOT or (kind in _CALLS and is_foreign):
                    _CELL.pack_into(image, number * _CELL.size, self._jump, address)
                    address = base + number * _CELL.size + len(self._jump) * (kind in _THROUGH_GOT)
                at = self._starts[section.target] + offset
                _relocate(image, at, kind, address + addend, base + at)
        return {self._symbols[number][0]: address for number, address in addresses.items()}

    def _read(self, section: _Section) -> bytes:
        return self._content[section.offset : section.offset + section.size]

    def _lay_out(self, end: int, flags: int) -> int:
        for number, section in enumerate(self._sections):
            if section.flags & (_LOADED | _WRITTEN) == flags:
                self._starts[number] = end + -end % max(section.alignment, 1)
                end = self._starts[number] + section.size
        return end


def _relocate(image: memoryview, at: int, kind: int, value: int, place: int) -> None:
    if kind in _REL32:
        struct.pack_into("<i", image, at, value - place)
    elif kind in _REL64:
        struct.pack_into("<q", image, at, value - place)
    elif kind in _ABS64:
        struct.pack_into("<Q", image, at, value)
    else:
        (instruction,) = struct.unpack_from("<I", image, at)
        struct.pack_into("<I", image, at, instruction | _immediate(kind, value, place))


def _immediate(kind: int, value: int, place: int) -> int:
    """The bits to set in an aarch64 instruction."""
    if kind in _BRANCH26:
        return _signed((value - place) >> 2, 26)
    if kind in _PAGE21:
        pages = _signed((value >> 12) - (place >> 12), 21)
        return (pages & 3) << 29 | pages >> 2 << 5
    if kind in _LOW12_SHIFTS:
        return (value & 0xFFF) >> _LOW12_SHIFTS[kind] << 10
    raise ValueError(f"it has a relocation of the unknown kind {kind}")


def _signed(number: int, bits: int) -> int:
    if not -(1 << bits - 1) <= number < 1 << bits - 1:
        raise ValueError("it is too large for its own branches")
    return number % (1 << bits)
