import json
import os
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import chart, engines, kernels, tables
from benchmarks.__main__ import main
from benchmarks.contest import Contest, Engine, Result, Row
from benchmarks.namespaces import for_jax
from benchmarks.worker import EngineError, Worker
from benchmarks.workload import Workload

ROWS = [
    Result("a", "won <easily>", "Us", {"Us": 0.001, "P": 0.008, "Q": 0.016}),
    Result("b", "lost", "Us", {"Us": 0.004, "P": 0.002}, failures={"Q": "wrong result"}),
]


def test_the_table_compares_with_the_fastest_peer_of_each_row():
    assert tables.markdown(ROWS, ["Us", "P", "Q"], []).splitlines()[2:] == [
        "| won <easily> | **1.00** | 8.00 | 16.0 | 8.00× |",
        "| lost | 4.00 | **2.00** | wrong | 0.50× |",
        "| Geometric mean |  | 2.00× | 16.00× | **2.00×** |",
    ]


def test_the_chart_shows_lost_rows():
    svg = ElementTree.fromstring(chart.draw({"Suite": ROWS}))
    assert {"won <easily>", "8.00× P", "0.50× P", "Suite: 2.00×"} <= set(svg.itertext())
    assert [bar.get("fill") for bar in svg.findall("{*}rect")[1:]] == [chart.WIN, chart.LOSS]


def test_a_worker_is_stopped_between_turns_and_survives_a_crash():
    worker = Worker(threads=1)
    try:
        with pytest.raises(EngineError, match="status 3"):
            worker.ask("apply", lambda: os._exit(3))
        status = Path(f"/proc/{worker.ask('apply', os.getpid)}/status")
        deadline = time.monotonic() + 30
        while "T (stopped)" not in status.read_text():
            assert time.monotonic() < deadline
    finally:
        worker.close()
    assert not status.exists()


def test_a_wrong_result_is_not_timed():
    def constant(label, value):
        return Engine(label, lambda workload, threads: lambda: [np.float32([value])])

    workload = Workload("one", "one", dict, source=Path)
    row = Row(workload, constant("Us", 1.001), (constant("Peer", 1),))
    with Contest(threads=1, rounds=1, seconds=0) as contest:
        result = contest.run(row, [row.subject, *row.peers])
    assert result.seconds.keys() == {"Peer"}
    assert result.failures["Us"].startswith("wrong result")


def test_rows_that_load_side_by_side_keep_their_own_calls():
    def engine(label, **options):
        return Engine(label, lambda w, _: [lambda: [np.float32([len(w.name)])]] * 2, **options)

    ours, peers = engine("Us"), (engine("Peer"), engine("Shown", rival=False))
    rows = [Row(Workload(name, name, dict), ours, peers) for name in ("a", "bb")]
    with Contest(threads=1, rounds=1) as contest:
        contest.load([(rows[0], [ours, peers[1]]), (rows[1], [ours, peers[0]])])
        results = [contest.run(rows[0], [ours, peers[1]]), contest.run(rows[1], [ours, peers[0]])]
    assert [result.failures for result in results] == [{}, {}]
    assert [result.speed_up() is None for result in results] == [True, False]


def test_every_formula_has_the_same_shapes_in_pytorch_and_jax():
    import jax
    import torch

    for workload in kernels.KERNELS + kernels.UNTUNED_KERNELS:
        inputs = list(workload.inputs().values())
        ours = workload.module()(*(torch.empty(x.shape, device="meta") for x in inputs))
        theirs = jax.eval_shape(lambda *xs, f=workload.formula: f(for_jax(), *xs), *inputs)
        shapes = [[tuple(y.shape) for y in engines._as_tuple(ys)] for ys in (ours, theirs)]
        assert shapes[0] == shapes[1], workload.name


def test_the_command_builds_checks_and_times_a_row(capsys, tmp_path):
    record = ["kernels", "--record", str(tmp_path / "record.json")]
    chosen = ["--rows", "tiny_mlp", "--engines", "tilewright", "ort", "--rounds", "1"]
    assert main([*record, *chosen, "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["suites"]["kernels"]
    assert row["seconds"].keys() == {"Tilewright", "ORT"}
    assert row["errors"]["Tilewright"] < 1e-4
    assert row["flops"] == 2 * (64 * 128 + 128 * 10)
    assert main([*record, "--replay"]) == 0
    assert f"| {row['title']} |" in capsys.readouterr().out
