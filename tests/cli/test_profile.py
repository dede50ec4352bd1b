import html
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.support.commands import succeed, write_layers, write_onnx
from tilewright.codegen.driver.split import MAX_CALLS

NAMES = (
    "<img src=x onerror=document.title='changed'>",
    "</pre></td><script>document.title='changed'</script>",
    "[bold]\x1b[2J{{ 7 * 7 }}",
    '"&amp;',
)
QUICK = ("--seconds", "0", "--threads", "2")

# The report's own policy runs no other script, so this page drives it from outside.
HARNESS = """<iframe src="report.html"></iframe><pre id="found"></pre><script>
onload = () => {
  const page = frames[0].document;
  const sorted = (column, read) => {
    page.querySelectorAll("#nodes th button")[column].click();
    return [...page.querySelectorAll("#nodes tbody tr")].map((row) => read(row.cells[column]));
  };
  found.textContent = JSON.stringify({
    title: page.title,
    requests: frames[0].performance.getEntriesByType("resource").length,
    elements: page.querySelectorAll("img, script").length,
    points: page.querySelectorAll("svg circle").length,
    kernels: page.querySelectorAll("section.kernel").length,
    code: [...page.querySelectorAll("pre")].map((pre) => pre.textContent),
    text: page.body.textContent,
    times: sorted(1, (cell) => +cell.dataset.value),
    rising: sorted(0, (cell) => cell.textContent),
    falling: sorted(0, (cell) => cell.textContent),
  });
};</script>"""


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    return write_layers(tmp_path_factory.mktemp("profile") / "layers.onnx", NAMES)


def test_json_accounts_for_every_node_and_for_the_arithmetic(layers):
    report = json.loads(succeed("profile", layers, "--input", "200x96xf32=1", "--json", *QUICK))
    kernels = report["kernels"]
    assert {name for k in kernels for nodes in k["nodes"] for name in nodes} == set(NAMES)
    assert [k["ms"] for k in kernels] == sorted((k["ms"] for k in kernels), reverse=True)
    flops = sum(k["gflops"] * k["ms"] * 1e6 for k in kernels)
    assert 1 <= flops / (2 * 200 * (96 * 256 + 256 * 32)) < 1.1
    assert any("matmul 200×96×256" in k["summary"] for k in kernels)
    assert all(k["schedule"] and k["share_of_limit"] > 0 for k in kernels)


def test_the_table_shows_names_as_text(layers):
    table = succeed("profile", layers, *QUICK)
    assert "[bold]\\x1b[2J" in table
    assert "\x1b" not in table


def test_a_compiled_model_has_times_and_nodes(layers, tmp_path):
    succeed("compile", layers, "-o", tmp_path / "layers.twm")
    page = tmp_path / "report.html"
    text = succeed("profile", tmp_path / "layers.twm", "--json", "--html", page, *QUICK)
    kernels = json.loads(text)["kernels"]
    assert kernels
    assert all(k["ms"] > 0 and k["nodes"] and k["gflops"] is None for k in kernels)
    assert "Slowest kernel" in page.read_text()


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[4] x) => (float[4] y) { y = Identity(x) }",
        "g (float[n] x) => (int64[1, m] y) { y = NonZero(x) }",
        "g (float[3, 9] x) => (float[3, 2] y, int64[3, 2] i) "
        "{ k = Constant<value = int64[1] {2}>()  y, i = TopK(x, k) }",
        "g (float[3, 9] x, int64[1] axes) => (float[a] y) { y = ReduceSum<keepdims = 0>(x, axes) }",
    ],
)
def test_models_whose_work_is_unusual(graph, tmp_path):
    model, page = write_onnx(tmp_path / "m.onnx", graph), tmp_path / "report.html"
    assert " a run" in succeed("profile", model, "--html", page, *QUICK)
    assert "<h1>m.onnx" in page.read_text()


def test_the_report_in_a_browser(layers, tmp_path):
    browser = shutil.which("chromium")
    if browser is None:
        pytest.skip("needs Chromium")
    succeed("profile", layers, "--input", "64x96xf32=1", "--html", tmp_path / "report.html", *QUICK)
    (tmp_path / "harness.html").write_text(HARNESS)
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom
        --disable-background-networking --disable-component-update --allow-file-access-from-files"""
    arguments = [*flags.split(), *["--no-sandbox"] * (os.geteuid() == 0)]
    arguments += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/browser"]
    page = (tmp_path / "harness.html").as_uri()
    dom = subprocess.run([browser, *arguments, page], capture_output=True, text=True, timeout=120)
    found = json.loads(html.unescape(re.search(r'id="found">(.*?)</pre>', dom.stdout, re.S)[1]))

    assert (found["title"], found["requests"], found["elements"]) == (
        "Profile of layers.onnx",
        0,
        1,
    )
    assert set(found["rising"]) == {name.replace("\x1b", "\\x1b") for name in NAMES}
    assert found["falling"] == found["rising"][::-1]
    assert found["times"] == sorted(found["times"])
    assert found["points"] == found["kernels"] > 0
    assert all("linalg.generic" in ir for ir in found["code"][::2])
    assert all("ret" in assembly for assembly in found["code"][1::2])
    assert "Cause: " in found["text"]
    assert "set-encoding applied" in found["text"]
    assert "declined: " in found["text"]


def test_a_driver_that_is_split_in_parts(tmp_path):
    count = MAX_CALLS + 2
    steps = " ".join(f"x{n + 1} = CumSum(x{n}, axis)" for n in range(count))
    graph = f"g (float[4] x0) => (float[4] x{count}) <int64 axis = {{0}}> {{ {steps} }}"
    report = json.loads(
        succeed("profile", write_onnx(tmp_path / "m.onnx", graph), "--json", *QUICK)
    )
    assert sum(kernel["calls"] for kernel in report["kernels"]) == count
