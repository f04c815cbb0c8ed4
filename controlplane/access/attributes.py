"""What a user asks to do, and how a refusal of it is worded."""

import html

import attrs

from controlplane.access.rules import Permission
from controlplane.objects.errors import Forbidden, quote
from controlplane.objects.users import User


@attrs.frozen
class AccessAttributes:
    """A verb on a resource, or else on a `path` that is not about objects."""

    verb: str
    resource: str = ""
    name: str = ""
    group: str = ""
    namespace: str = ""
    subresource: str = ""
    path: str | None = None

    @property
    def permission(self) -> Permission:
        resource = f"{self.resource}/{self.subresource}" if self.subresource else self.resource
        return Permission(self.verb, self.group, resource, self.name, self.path)

    def forbidden(self, user: User, reason: str) -> Forbidden:
        if self.path is not None:
            subject, what = "", f"path {quote(self.path)}"
        else:
            resource = f"{self.resource}.{self.group}" if self.group else self.resource
            subject = f"{resource} {quote(self.name)} is " if self.name else f"{resource} is "
            scope = f"in the namespace {quote(self.namespace)}" if self.namespace else "at the cluster scope"
            what = f"resource {quote(self.permission.resource)} in API group {quote(self.group)} {scope}"
        why = html.escape(f"User {quote(user.name)} cannot {self.verb} {what}", quote=False)
        message = f"{subject}forbidden: {why}: {reason}" if reason else f"{subject}forbidden: {why}"
        return Forbidden(message, name=self.name, group=self.group, kind=self.resource)
