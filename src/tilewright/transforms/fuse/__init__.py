"""The fuse phase: every tensor computation becomes part of a kernel."""

from tilewright.transforms.fuse.elementwise import fuse_elementwise
from tilewright.transforms.fuse.generalize import generalize
from tilewright.transforms.fuse.kernels import form_kernels

__all__ = ["form_kernels", "fuse_elementwise", "generalize"]
