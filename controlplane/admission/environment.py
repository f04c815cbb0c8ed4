"""All that an admission plugin is built from."""

from collections.abc import Callable

import attrs

from controlplane.config.settings import Config
from controlplane.metrics import Metrics
from controlplane.objects.meta import Json
from controlplane.store.admitting import Plugin
from controlplane.store.database import Database


@attrs.frozen
class Environment:
    database: Database
    config: Config
    metrics: Metrics
    # For CEL's `authorizer`: from the spec of a SubjectAccessReview to whether it is allowed, and why.
    authorize: Callable[[Json], tuple[bool, str]] | None = None


class BuiltIn(Plugin):
    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.database = environment.database
