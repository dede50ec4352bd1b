import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_every_file_and_runs_the_demo_with_no_tools_on_the_path(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        names = set(archive.namelist())
    files = (path for path in (ROOT / "src").rglob("*.*") if "__pycache__" not in path.parts)
    assert {str(path.relative_to(ROOT / "src")) for path in files} <= names

    environment = os.environ | {"PATH": "", "PYTHONPATH": str(tmp_path / "site")}
    demo = [sys.executable, ROOT / "examples" / "demo.py"]
    done = subprocess.run(demo, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "compiled in" in done.stdout
