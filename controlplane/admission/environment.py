"""All that an admission plugin is built from."""

import attrs

from controlplane.config.settings import Config
from controlplane.metrics import Metrics
from controlplane.store.admitting import Plugin
from controlplane.store.database import Database


@attrs.frozen
class Environment:
    database: Database
    config: Config
    metrics: Metrics


class BuiltIn(Plugin):
    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.database = environment.database
