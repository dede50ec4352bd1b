"""Batch inference on Ray Data: the model is compiled once, and each worker loads it.

    python examples/ray_batch.py encoder.onnx tokens.parquet results/ --workers 8 --threads 4

The table has a column for each input of the model, and gains one for each output. RAY_ADDRESS
selects a cluster; without one, Ray starts on this machine.
"""

import argparse

import numpy as np
import ray

import tilewright


class Predictor:
    """One worker. If it dies, Ray starts another and gives it the unfinished batches."""

    def __init__(self, model: "ray.ObjectRef", threads: int):
        self.model = ray.get(model)
        self.model.threads = threads

    def __call__(self, batch: dict) -> dict:
        # A column of lists arrives as an array of arrays.
        results = self.model.run([np.stack(batch[spec.name]) for spec in self.model.inputs])
        return batch | {spec.name: x for spec, x in zip(self.model.outputs, results, strict=True)}


def predict(rows, model, workers, threads, batch_size=32, predictor=Predictor):
    """`workers * threads` must leave a core free for the tasks that read and write."""
    # Workers are given whole blocks, so one large file would keep only one of them busy.
    return rows.repartition(target_num_rows_per_block=4 * batch_size).map_batches(
        predictor,
        # A pickled model holds its code and its packed weights, so workers compile nothing.
        fn_constructor_args=(ray.put(model), threads),
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=threads,
        batch_size=batch_size,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("input", help="a Parquet file or folder")
    parser.add_argument("output", help="a folder for Parquet files")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1, help="cores for each worker")
    parser.add_argument("--target", default="host", help="one that every machine can run")
    options = parser.parse_args()

    model = tilewright.compile(options.model, target=options.target)
    rows = ray.data.read_parquet(options.input)
    predict(rows, model, options.workers, options.threads).write_parquet(options.output)


if __name__ == "__main__":
    main()
