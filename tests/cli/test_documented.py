import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.commands import command
from tests.support.encoder import WIDTH, encoder

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/cli.md"])
def test_sessions_print_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    sessions = "".join(re.findall(r"```console\n(.*?)```", (ROOT / page).read_text(), re.S))
    steps = re.findall(r"^\$ tilewright (.*)\n((?:[^$].*\n)*)", sessions, re.M)
    assert steps
    for arguments, shown in steps:
        _, out, err = command(*shlex.split(arguments))
        assert out + err == shown


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_first_python_example_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(encoder(), "encoder.onnx")
    names = dict.fromkeys(("ids", "mask", "input_ids", "attention_mask"), np.ones((2, 5), int))
    exec(re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)[1], names)
    assert names["hidden"].shape == (2, 5, WIDTH)
