"""Tells the MLIR bytecode that no front end reads."""

from tilewright.errors import UnsupportedError

MAGIC = b"ML\xefR"
_HLO = ("stablehlo", "vhlo", "mhlo", "chlo")
_LINALG = ("linalg", "iree_linalg_ext", "tensor", "scf", "arith", "math", "util")


def refuse_linalg_bytecode(content: bytes, name: str) -> None:
    """Each op stores its properties in a binary form of its own, which changes between releases."""

    def uses(dialects: tuple[str, ...]) -> bool:
        # The names of a file's dialects stand in its table of strings, between zero bytes.
        return any(f"\0{dialect}\0".encode() in content for dialect in dialects)

    if content.startswith(MAGIC) and not uses(_HLO) and uses(_LINALG):
        raise UnsupportedError(
            f"{name} is MLIR bytecode that holds no StableHLO, and linalg is read only as text: "
            "convert it with `iree-opt FILE.mlirbc -o FILE.mlir`, or with the `mlir-opt` of the "
            "release that wrote it"
        )
