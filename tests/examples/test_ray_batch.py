import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

import tilewright
from tests.support.encoder import VOCABULARY, encoder

pytestmark = pytest.mark.skipif(find_spec("ray") is None, reason="needs the ray extra")

AUDITED_RAY = "2.61.0"
"""The settings below keep this version on loopback. Read another's source before running it."""
ROWS, LENGTH = 200, 9


def loopback_environment(home):
    """Built from nothing, so that no address or proxy of the user's reaches Ray."""
    # Without this file, Ray asks cloud metadata servers where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(Path(__file__).parents[2] / "examples"),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_DATA_USAGE_DISABLED": "1",
        "RAY_DATA_USAGE_CLUSTER_METRICS_DISABLED": "1",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Otherwise other tests that run meanwhile starve the workers.
        "RAY_worker_niceness": "0",
    }


def run_cluster(arguments, grave):
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        environment = loopback_environment(Path(home)) | {"GRAVE": str(grave)}
        command = [sys.executable, Path(__file__).with_name("ray_cluster.py"), *arguments]
        process = subprocess.Popen(command, env=environment, start_new_session=True)
        try:
            assert process.wait(timeout=240) == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_a_killed_worker_loses_no_rows(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as parquet

    assert metadata.version("ray") == AUDITED_RAY
    ids = np.random.default_rng(0).integers(0, VOCABULARY, (ROWS, LENGTH))
    columns = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    table = pa.table({"row": range(ROWS)} | {name: x.tolist() for name, x in columns.items()})
    paths = [tmp_path / name for name in ("encoder.onnx", "tokens.parquet", "results")]
    onnx.save(encoder(), paths[0])
    parquet.write_table(table, paths[1], row_group_size=50)

    run_cluster(paths, tmp_path / "grave")

    assert (tmp_path / "grave").exists(), "no worker was killed"
    results = parquet.read_table(paths[2]).sort_by("row").to_pydict()
    assert results["row"] == list(range(ROWS))
    (wanted,) = tilewright.compile(paths[0]).run(columns)
    np.testing.assert_allclose(np.reshape(results["hidden"], wanted.shape), wanted, atol=1e-5)
