"""Ops whose positions come from data. A read clamps its start, and a write is skipped."""

from collections.abc import Sequence

from tilewright.frontends.library import creation, movement
from tilewright.frontends.library.dtypes import INT64, UINT64
from tilewright.frontends.library.elementwise import clip, minimum
from tilewright.frontends.library.sizes import require_at_most
from tilewright.frontends.library.tensor import Tensor, compute, conform, index, typed_block
from tilewright.frontends.stablehlo import sequential
from tilewright.frontends.stablehlo.bodies import Body
from tilewright.frontends.stablehlo.scope import Rules, Site, lowered
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.maps import LOOPS
from tilewright.ir.scalar import Constant
from tilewright.ir.tensor import Scatter

rule = Rules()


def _signed(indices: Tensor) -> Tensor:
    """Indices as i64. One too large for that stays out of range."""
    return (minimum(indices, 2**63 - 1) if indices.dtype == UINT64 else indices).astype(INT64)


def _clamped(start: Tensor, last: Dim) -> Tensor:
    return clip(_signed(start), 0, index(start.builder, last))


def _require_fit(x: Tensor, sizes: Sequence[Dim]) -> None:
    for size, whole in zip(sizes, x.shape, strict=True):
        require_at_most(x.builder, size, whole, f"a slice of {size} exceeds the size {whole}")


def _offsets(x: Tensor, starts: Sequence[Tensor], sizes: Sequence[Dim]) -> list[Dim]:
    _require_fit(x, sizes)
    offsets: list[Dim] = []
    for start, size, whole in zip(map(lowered, starts), sizes, x.shape, strict=True):
        last = whole - size
        if last == 0:
            offsets.append(0)
        elif isinstance(start.value.op, Constant):
            number = int(start.value.op.value.view(start.dtype))
            offsets.append(dims.minimum(max(number, 0), last))
        else:
            symbol = Symbol("start", 0, dims.bounds(last)[1])
            offsets.append(x.builder.bind(_clamped(start, last).value, symbol))
    return offsets


@rule("dynamic_slice")
def _dynamic_slice(site: Site) -> Tensor:
    x, sizes = site.x, site["slice_sizes"]
    return movement.strided_slice(x, _offsets(x, site.operands[1:], sizes), sizes, [1] * x.rank)


@rule("dynamic_update_slice")
def _dynamic_update_slice(site: Site) -> Tensor:
    x, update, *starts = site.operands
    if x.shape == update.shape:
        return update
    return x.with_value(
        site.builder.insert(update.value, x.value, _offsets(x, starts, update.shape))
    )


def _index_vectors(indices: Tensor, axis: int) -> Tensor:
    """The index vectors may have an axis of size 1 that is left implicit."""
    return movement.unsqueeze(indices, [axis]) if axis == indices.rank else indices


@rule("gather dynamic_gather")
def _gather(site: Site) -> Tensor:
    x, indices, *given = site.tensors
    numbers = site["dimension_numbers"]
    sizes = site.shape(given[0]) if given else site["slice_sizes"]
    _require_fit(x, sizes)
    vector, offsets = numbers["index_vector_dim"], numbers["offset_dims"]
    indices = _index_vectors(indices, vector)
    dropped = {*numbers["collapsed_slice_dims"], *numbers["operand_batching_dims"]}
    sliced = dict(zip((a for a in range(x.rank) if a not in dropped), offsets, strict=True))
    rank = indices.rank - 1 + len(offsets)
    batch_axes = (axis for axis in range(indices.rank) if axis != vector)
    batch = dict(zip(batch_axes, (a for a in range(rank) if a not in offsets), strict=True))
    extents = {loop: sizes[axis] for axis, loop in sliced.items()}
    extents |= {loop: indices.shape[axis] for axis, loop in batch.items()}
    paired = zip(
        numbers["operand_batching_dims"], numbers["start_indices_batching_dims"], strict=True
    )
    loops = sliced | {axis: batch[other] for axis, other in paired}

    def body(builder: Builder, table: Tensor, *starts: Tensor) -> Tensor:
        places: list[Tensor | Dim] = [LOOPS[loops[a]] if a in loops else 0 for a in range(x.rank)]
        for axis, start in zip(numbers["start_index_map"], starts, strict=True):
            if sizes[axis] == 1 or axis not in loops:
                places[axis] = _signed(start)  # Reading the table clamps it.
            else:
                offset = index(builder, LOOPS[loops[axis]])
                places[axis] = _clamped(start, x.shape[axis] - sizes[axis]) + offset
        return table.at(*places)

    components = [
        (
            indices,
            tuple(i if axis == vector else LOOPS[batch[axis]] for axis in range(indices.rank)),
        )
        for i in range(len(numbers["start_index_map"]))
    ]
    return compute(site.builder, [extents[i] for i in range(rank)], [(x, None), *components], body)


@rule("torch_index_select")
def _torch_index_select(site: Site) -> Tensor:
    x, indices = site.tensors
    axis, batch = x.axis(site["dim"]), site["batch_dims"]
    batch += indices.rank if batch < 0 else 0
    shape = movement.replaced(x.shape, axis, *indices.shape[batch:])
    stop = axis + indices.rank - batch
    return compute(
        site.builder,
        shape,
        [(x, None), (indices, (*LOOPS[:batch], *LOOPS[axis:stop]))],
        lambda _, table, i: table.at(*LOOPS[:axis], _signed(i), *LOOPS[stop : len(shape)]),
    )


def _split_windows(
    starts: Tensor, axes: Sequence[int], windows: list[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """Windows of size 1 on each indexed axis, so that only elements out of range are skipped."""
    count, *window = windows[0].shape
    split = [axis for axis in axes if window[axis] != 1]
    if not split:
        return starts, windows
    shape = (count, *(window[axis] for axis in split))
    offsets = dict(zip(split, LOOPS[1:], strict=False))

    def column(position: int) -> Tensor:
        offset, inputs = offsets.get(axes[position], 0), [(starts, (LOOPS[0], position))]
        return compute(starts.builder, shape, inputs, lambda b, start: start + index(b, offset))

    starts = movement.merge_axes(
        movement.stack(list(map(column, range(len(axes)))), -1), 0, len(shape)
    )
    order = [0, *(1 + axis for axis in dict.fromkeys([*split, *range(len(window))]))]
    rest = [1 if axis in split else size for axis, size in enumerate(window)]
    return starts, [x.transpose(order).reshape((starts.shape[0], *rest)) for x in windows]


@rule("scatter")
def _scatter(site: Site) -> list[Tensor]:
    tensors, count = site.tensors, len(site.node.results)
    numbers = site["scatter_dimension_numbers"]
    dtypes = [result.shaped.dtype for result in site.node.results]
    originals = [x.astype(dtype) for x, dtype in zip(tensors, dtypes, strict=False)]
    updates = [x.astype(dtype) for x, dtype in zip(tensors[count + 1 :], dtypes, strict=True)]
    vector = numbers["index_vector_dim"]
    indices = _index_vectors(_signed(tensors[count]), vector)
    # A batching axis is one more index, which counts along that axis.
    unit = movement.replaced(indices.shape, vector, 1)
    counters = [
        creation.iota(site.builder, unit, a) for a in numbers["scatter_indices_batching_dims"]
    ]
    indices = movement.move_axis(movement.concat([indices, *counters], vector), vector, -1)
    axes = (*numbers["scattered_dims_to_operand_dims"], *numbers["input_batching_dims"])
    inner = numbers["update_window_dims"]
    order = [*(axis for axis in range(updates[0].rank) if axis not in inner), *inner]
    sizes = iter(window := [updates[0].shape[axis] for axis in inner])
    dropped = {*numbers["inserted_window_dims"], *numbers["input_batching_dims"]}
    full_window = [1 if axis in dropped else next(sizes) for axis in range(originals[0].rank)]
    starts = indices.reshape((dims.product(indices.shape[:-1]), len(axes)))
    windows = [
        conform(x.transpose(order), (*indices.shape[:-1], *window), "update sizes").reshape(
            (starts.shape[0], *full_window)
        )
        for x in updates
    ]
    originals = [conform(x, originals[0].shape) for x in originals]
    if not site.scope.program.is_for_xla:
        starts, windows = _split_windows(starts, axes, windows)
    combine = Body.of(site)
    if not combine.is_scalar:
        return sequential.scatter(combine, starts, axes, windows, originals)
    body = typed_block(site.builder, dtypes * 2, lambda *xs: combine(*xs[count:], *xs[:count]))
    operands = [x.value for x in (starts, *windows, *originals)]
    results = site.builder.emit(Scatter, operands, (x.value.type for x in originals), axes, body)
    return [x.with_value(result) for x, result in zip(originals, results, strict=True)]
