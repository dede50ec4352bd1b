"""The PyTorch front end: graphs of ATen ops, from `torch.export` or from AOTAutograd."""

from tilewright.frontends.torch.exported import import_exported

__all__ = ["import_exported"]
