"""Who makes a request. The actors write under the names that upstream's components have."""

import attrs

AUTHENTICATED, MASTERS = "system:authenticated", "system:masters"
ACCOUNT_PREFIX = "system:serviceaccount:"


@attrs.frozen
class User:
    name: str
    groups: tuple[str, ...] = (AUTHENTICATED,)
    internal: bool = False  # whether it is an actor, or the store itself


def system_account(name: str) -> User:
    groups = "system:serviceaccounts", "system:serviceaccounts:kube-system", AUTHENTICATED
    return User(f"{ACCOUNT_PREFIX}kube-system:{name}", groups, internal=True)


def kubelet_of(node: str) -> User:
    return User(f"system:node:{node}", ("system:nodes", AUTHENTICATED), internal=True)


ANONYMOUS = User("system:anonymous", ("system:unauthenticated",))
ADMIN = User("admin", (MASTERS, AUTHENTICATED))  # the holder of the data folder's token
API_SERVER = User("system:apiserver", (MASTERS, AUTHENTICATED), internal=True)
SCHEDULER = User("system:kube-scheduler", internal=True)
