"""Runs examples/ray_batch.py on a cluster of its own. test_ray_batch.py sets the environment."""

import contextlib
import os
import signal
import sys
from functools import partial
from pathlib import Path

import ray
import ray_batch

THREADS = 1


class Mortal(ray_batch.Predictor):
    """One worker is killed in its third batch."""

    def __init__(self, model, threads):
        super().__init__(model, threads)
        assert self.model.threads == THREADS and "tilewright.pipeline" not in sys.modules
        self.batches = 0

    def __call__(self, batch):
        self.batches += 1
        if self.batches == 3:
            with contextlib.suppress(FileExistsError):
                Path(os.environ["GRAVE"]).touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        return super().__call__(batch)


if __name__ == "__main__":
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    # A cluster from `ray start` reports even that it does not report, and one with a TPU asks
    # a metadata server about it. The CPUs are Ray's bookkeeping: two workers, and one to spare.
    ray.init(
        address="local",
        include_dashboard=False,
        num_cpus=2 * THREADS + 1,
        num_gpus=0,
        resources={"TPU": 0},
        object_store_memory=100_000_000,
    )
    try:
        assert ray.util.get_node_ip_address() in ("127.0.0.1", "::1")
        sys.argv += ["--workers", "2", "--threads", str(THREADS)]
        ray_batch.predict = partial(ray_batch.predict, batch_size=8, predictor=Mortal)
        ray_batch.main()
    finally:
        ray.shutdown()
