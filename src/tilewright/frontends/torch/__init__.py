"""The PyTorch front end: graphs of ATen ops, from `torch.export` or from `torch.compile`."""

from importlib.util import find_spec

from tilewright.errors import UnsupportedError

if find_spec("torch") is None:
    raise UnsupportedError("PyTorch is missing; install it with: pip install 'tilewright[torch]'")
