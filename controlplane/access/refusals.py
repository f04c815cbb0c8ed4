"""Tells the author of a role what its service account was refused."""

import structlog

from controlplane.access.rules import Permission
from controlplane.objects.users import ACCOUNT_PREFIX, User

PERMISSIONS_MAX = 2000  # that are logged in one run
FIELD_CHARS_MAX = 350  # The longest user name of a service account fits.


class RefusalLog:
    """Each permission is logged once for each account and namespace, whichever object it was wanted for."""

    def __init__(self) -> None:
        self._logged: set[tuple[str, ...]] = set()

    def note(self, user: User, namespace: str, refused: Permission) -> None:
        if not user.name.startswith(ACCOUNT_PREFIX) or len(self._logged) == PERMISSIONS_MAX:
            return
        fields = {"user": user.name, "verb": refused.verb}
        if refused.path is None:
            fields |= {"api_group": refused.group, "resource": refused.resource, "namespace": namespace}
        else:
            fields["path"] = refused.path
        fields = {name: value[:FIELD_CHARS_MAX] for name, value in fields.items()}
        if (key := tuple(fields.values())) not in self._logged:
            self._logged.add(key)
            structlog.get_logger().warning("permission_refused", **fields)
            if len(self._logged) == PERMISSIONS_MAX:
                structlog.get_logger().warning("no_more_refusals_logged", limit=PERMISSIONS_MAX)
