"""What the parser refuses, so that its time and memory stay linear in the size of a file."""

MAX_NESTING = 48
"""Of regions, attributes, types, locations and parentheses together."""
MAX_RANK = 32
MAX_ELEMENTS = 2**60
MAX_SPARSE_ELEMENTS = 2**28
"""Of all sparse constants, which are stored in full."""
MAX_EXPRESSION = 4096
"""How many atoms an index expression may hold once it is multiplied out."""
MAX_SIZE_ATOMS = 128
"""A size of more atoms gets a symbol, so that sizes do not grow along a chain of ops."""
MAX_EXPANSION = 200_000
"""How many ops unrolling and inlining may add to scalar bodies, for each function."""
MAX_ALIAS_GROWTH = 64
"""How many times longer a file may be with its aliases written out."""
