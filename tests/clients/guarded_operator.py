"""A kopf operator that admits widgets, and gives each a ConfigMap. `test_kopf_webhooks` runs it."""

import os

import kopf
from kubernetes import client

WIDGETS = "example.com", "v1", "widgets"


@kopf.on.startup()
def configure(settings, **_):
    pem = os.environ["WEBHOOK_PEM"]
    settings.admission.server = kopf.WebhookServer(
        addr="127.0.0.1", certfile=pem, pkeyfile=pem, cadata=os.environ["WEBHOOK_CA"].encode()
    )
    settings.admission.managed = "widgets.example.com"
    settings.peering.standalone = True


@kopf.on.mutate(*WIDGETS, operation="CREATE")
def sign(patch, userinfo, **_):
    patch.spec["note"] = f"made by {userinfo['username']}"


@kopf.on.validate(*WIDGETS, operation="CREATE")
def judge(spec, **_):
    if spec["colour"] == "blue":
        raise kopf.AdmissionError("no blue widgets", code=403)


@kopf.on.create(*WIDGETS, backoff=0.5)
def created(name, namespace, **_):
    return (
        client.CoreV1Api().create_namespaced_config_map(namespace, {"metadata": {"name": name}}).metadata.uid
    )
