"""The contract between generated code and whatever calls it. Released artifacts depend on it.

Every field is one 64-bit word, and fields are only ever added at the end of the context.

    int32 entry(Context *context, const Buffer *inputs, Buffer *outputs);

    void allocate(Context *context, Buffer *buffer, int64 bytes);
    void parallel(Context *context, Task *task, void *closure, int64 count);
    void task(void *closure, int64 begin, int64 end, int64 worker);

Generated code frees nothing and keeps no state. All its memory is in buffers that the caller owns,
so a run that stops early leaks nothing, and the next run finds its arena ready.
"""

from enum import IntEnum

WORD = 8
ALIGNMENT = 64

RUN = "tilewright_run"
PREPARE = "tilewright_prepare"
"""The entry, if there is one, that has no inputs and whose outputs are the packed weights."""

INPUT_FAULT = "wrong input shape: "
"""How the message of a failed check begins, if the check is on the shapes of the inputs."""


class Status(IntEnum):
    OK = 0
    FAILED = 1
    """A check did not hold. `Context.ERROR` has its message."""
    OUT_OF_MEMORY = 2
    CANCELLED = 3


class Context(IntEnum):
    """The position of each word. One context serves one call at a time."""

    ALLOCATE = 0
    """Gives a buffer at least `bytes` of new, aligned memory, or leaves it as it is if it cannot.

    It is called only on the thread that called the entry. The old contents are not needed.
    """
    PARALLEL = 1
    """Runs `task` on ranges that cover `0..count`, and returns when all are done.

    Tasks that run at once have different workers. It may skip ranges once `CANCEL` is set.
    """
    WORKERS = 2
    """How many threads a parallel loop may use, at least 1."""
    CANCEL = 3
    """Any thread, or a signal handler, sets this to stop the run."""
    ERROR = 4
    """After `Status.FAILED`, the address of a UTF-8 message that ends with a zero byte."""
    SEED = 5
    """The state of the random generator. Each draw advances it."""
    TIMERS = 6
    """Zero, or the address of the last clock reading and then of two words for each timer.

    They are its total in nanoseconds, and a count. Timer 0 marks the start of a run, and each
    kernel call has one of the others.
    """
    WEIGHTS = 7
    """The address of a table that holds the address of each weight."""
    SCRATCH = 8
    """The address of as many buffers as the model asks for. They start with no capacity."""


class Buffer(IntEnum):
    """The position of each word of an input, an output or a piece of scratch memory."""

    DATA = 0
    """Row-major elements. An input is aligned to its element, anything else to `ALIGNMENT`."""
    CAPACITY = 1
    """In bytes. The entry calls `allocate` when it needs more. Not read for an input."""
    SHAPE = 2
    """The address of one word for each axis: read for an input, and written for an output."""
