"""A Kubernetes control plane in one Python process.

`docs/compatibility.md` lists the public API. Every other name in this package is internal.
"""

__version__ = "0.1.0"
