"""The page's files. `base.css`, `dom.js` and `charts.js` know nothing of the page, so others can use them."""

from importlib import resources


def read_asset(name: str) -> str:
    return resources.files("controlplane.live").joinpath("static", name).read_text(encoding="utf-8")
