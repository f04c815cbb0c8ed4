"""Every controller, by the name that its events carry."""

from collections.abc import Callable, Mapping

from controlplane.controllers.frame import Controller, Frame

CONTROLLERS: Mapping[str, Callable[[Frame], Controller]] = {}
