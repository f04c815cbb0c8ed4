"""The types of the pytest fixtures, which `docs/testing.md` describes.

Every run of pytest imports this, so each name is loaded only when it is asked for.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = ["ApiError", "ServedCluster", "VirtualCluster"]

if TYPE_CHECKING:
    from controlplane.objects.errors import ApiError
    from controlplane.testing.served import ServedCluster
    from controlplane.testing.virtual import VirtualCluster
else:
    _HOMES = {
        "ApiError": "objects.errors",
        "ServedCluster": "testing.served",
        "VirtualCluster": "testing.virtual",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"controlplane.{_HOMES[name]}"), name)
