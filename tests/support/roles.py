"""Short ways to write roles and bindings, and to act under them."""

import itertools

GROUP = "rbac.authorization.k8s.io"
RBAC = f"/apis/{GROUP}/v1"
NUMBERS = itertools.count()


def rule(verbs, resources, group="", names=""):
    """Verbs, resources and names are separated by spaces. A resource that starts with a slash is a path."""
    if resources.startswith("/"):
        return {"verbs": verbs.split(), "nonResourceURLs": resources.split()}
    named = {"resourceNames": names.split()} if names else {}
    return {"verbs": verbs.split(), "apiGroups": [group], "resources": resources.split(), **named}


def role(name, *rules, **fields):
    return {"metadata": {"name": name}, "rules": list(rules), **fields}


def binding(name, kind, role_name, *subjects):
    reference = {"apiGroup": GROUP, "kind": kind, "name": role_name}
    return {"metadata": {"name": name}, "roleRef": reference, "subjects": list(subjects)}


def permissions(rules):
    """All that some rules list, one by one, so that two ways of writing them compare equal."""
    fields = "verbs", "apiGroups", "resources", "resourceNames", "nonResourceURLs"
    return {one for each in rules or () for one in itertools.product(*(each.get(f, [None]) for f in fields))}


class Account:
    """A service account that starts with no role. Its calls are made by impersonation."""

    def __init__(self, api, namespace, name="bot"):
        self.api, self.namespace = api, namespace
        self.user = f"system:serviceaccount:{namespace}:{name}"
        self.subject = {"kind": "ServiceAccount", "name": name, "namespace": namespace}
        self.core, self.rbac = f"/api/v1/namespaces/{namespace}", f"{RBAC}/namespaces/{namespace}"

    def grant(self, *rules, everywhere=False):
        """Gives the name of the new role, which is that of its binding too."""
        name = f"granted-{next(NUMBERS)}"
        root, kind = (f"{RBAC}/cluster", "ClusterRole") if everywhere else (f"{self.rbac}/", "Role")
        self.api.must("POST", f"{root}roles", role(name, *rules))
        self.api.must("POST", f"{root}rolebindings", binding(name, kind, name, self.subject))
        return name

    def call(self, method, path, body=None, **headers):
        return self.api.call(method, path, body, impersonate_user=self.user, **headers)

    def code(self, *request, **headers):
        return self.call(*request, **headers)[0]

    def refusal(self, *request, **headers):
        code, reply = self.call(*request, **headers)
        assert (code, reply.get("reason")) == (403, "Forbidden"), reply
        return reply["message"]
