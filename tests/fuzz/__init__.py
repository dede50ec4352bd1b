"""Random programs, whose results are compared with the interpreter's, ONNX Runtime's and XLA's.

`python -m tests.fuzz --count 20000` runs many, and shrinks those that fail.
"""

import os

# The command runs without pytest, and so without `conftest.py`.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
