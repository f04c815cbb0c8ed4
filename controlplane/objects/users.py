"""Who makes a request. The actors write under the names that upstream's components have."""

from collections.abc import Mapping

import attrs

from controlplane.objects.meta import EMPTY, Json

AUTHENTICATED, UNAUTHENTICATED = "system:authenticated", "system:unauthenticated"
MASTERS = "system:masters"
ACCOUNT_PREFIX = "system:serviceaccount:"
CREDENTIAL_ID = "authentication.kubernetes.io/credential-id"  # an extra that names a token or a certificate


@attrs.frozen
class User:
    name: str
    groups: tuple[str, ...] = (AUTHENTICATED,)
    internal: bool = False  # whether it is an actor, or the store itself
    uid: str = ""
    extra: Mapping[str, tuple[str, ...]] = attrs.field(default=EMPTY, hash=False)

    def info(self) -> Json:
        """As a UserInfo, which is how reviews, webhooks and policies see a user."""
        extra = {key: list(values) for key, values in self.extra.items()}
        fields = {"username": self.name, "uid": self.uid, "groups": list(self.groups), "extra": extra}
        return {name: value for name, value in fields.items() if value}


def service_account(namespace: str, name: str) -> User:
    groups = "system:serviceaccounts", f"system:serviceaccounts:{namespace}", AUTHENTICATED
    return User(f"{ACCOUNT_PREFIX}{namespace}:{name}", groups)


def system_account(name: str) -> User:
    return attrs.evolve(service_account("kube-system", name), internal=True)


def kubelet_of(node: str) -> User:
    return User(f"system:node:{node}", ("system:nodes", AUTHENTICATED), internal=True)


ANONYMOUS = User("system:anonymous", (UNAUTHENTICATED,))
ADMIN = User("admin", (MASTERS, AUTHENTICATED))  # the holder of the data folder's token
API_SERVER = User("system:apiserver", (MASTERS, AUTHENTICATED), internal=True)
CONTROLLER_MANAGER = User("system:kube-controller-manager", internal=True)
SCHEDULER = User("system:kube-scheduler", internal=True)
