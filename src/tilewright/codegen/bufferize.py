"""Turns tensors into flat row-major buffers, and each public function into an entry.

before:  main(x):  t = kernel(x);  y = kernel(reshape(t));  return y
after:   tilewright_run(inputs, outputs):
             t = alloc(arena);           call kernel1(inputs[0], t)
             y = reserve(outputs[0]);    call kernel1(t, y)
         kernel1(a, b):  launch(a, b)
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from tilewright.codegen.buffers import WORDS
from tilewright.codegen.driver.control import translate_control
from tilewright.codegen.driver.copies import placements
from tilewright.codegen.driver.entry import parameters_of, read_inputs, write_shape
from tilewright.codegen.driver.outline import Outliner, kernels_of
from tilewright.codegen.driver.records import SCRATCH_COUNT, record_in
from tilewright.codegen.driver.region import Driver, Region
from tilewright.codegen.driver.unrolled import tiny_ops
from tilewright.ir.builder import Builder
from tilewright.ir.core import Function, Module, Value
from tilewright.ir.rewrite import prune
from tilewright.runtime import abi
from tilewright.targets import Target

ENTRIES = {"main": abi.RUN, "prepare": abi.PREPARE}


def bufferize(module: Module, target: Target) -> Module:
    outliner, scratch = Outliner(target), itertools.count()
    entries = [_entry(f, outliner, scratch) for f in module.functions if f.name in ENTRIES]
    return replace(
        module,
        functions=(*outliner.functions.values(), *entries),
        metadata={**module.metadata, SCRATCH_COUNT: str(next(scratch))},
    )


def _entry(function: Function, outliner: Outliner, scratch: Iterator[int]) -> Function:
    b, body = Builder(), function.body
    inputs, outputs = Value(WORDS), Value(WORDS)
    arguments, symbols = read_inputs(b, function, inputs)
    driver = Driver(
        outliner,
        scratch,
        weights={key: position for position, key in enumerate(parameters_of(function))},
        timers={op: timer for timer, op in enumerate(kernels_of(function), start=1)},
        tiny=tiny_ops(body),
        placements=placements(body),
        values=dict(zip(body.arguments, arguments, strict=True)),
        control=translate_control,
    )
    region = Region(driver, body, symbols, b)
    records = [record_in(b, outputs, position) for position in range(len(body.results))]
    for result, record in zip(body.results, records, strict=True):
        region.aim(result, record)
    outliner.tick(b, 0)
    region.translate()
    for result, record in zip(body.results, records, strict=True):
        region.deliver(result, record)
        write_shape(b, record, result.shape)
    return Function(ENTRIES[function.name], prune(b.finish((inputs, outputs), ())))
