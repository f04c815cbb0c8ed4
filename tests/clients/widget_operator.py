"""A kopf operator that gives each widget a Deployment. `test_kopf` runs it."""

import kopf
from kubernetes import client


@kopf.on.create("example.com", "v1", "widgets")
def created(body, name, namespace, spec, **_):
    kopf.info(body, reason="Noticed", message="It needs pods")
    labels = {"widget": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "pause:1"}]}}
    wanted = {"replicas": spec["replicas"], "selector": {"matchLabels": labels}, "template": template}
    deployment = {"metadata": {"name": name}, "spec": wanted}
    kopf.adopt(deployment)
    return client.AppsV1Api().create_namespaced_deployment(namespace, deployment).metadata.uid


@kopf.on.update("example.com", "v1", "widgets", field="spec.replicas")
def scaled(name, namespace, new, **_):
    client.AppsV1Api().patch_namespaced_deployment(name, namespace, {"spec": {"replicas": new}})


@kopf.on.delete("example.com", "v1", "widgets")
def deleted(name, namespace, **_):
    client.CoreV1Api().create_namespaced_config_map(namespace, {"metadata": {"name": f"{name}-was-here"}})
