"""From a webhook's `clientConfig` to the place where it is really served."""

import posixpath
import urllib.parse
from collections.abc import Mapping

import attrs

from controlplane.config.settings import split_address
from controlplane.objects.errors import quote
from controlplane.objects.kind import Reader
from controlplane.objects.meta import EMPTY, Json, dig, make_key


class NotConnected(Exception):
    """The webhook's pods are simulated, so there is nothing to call. The message says how to connect it."""


class CallFailed(Exception):
    """No sound answer came. The message quotes no body, since it may reach a log."""


@attrs.frozen
class Address:
    host: str
    port: int
    name: str  # that the certificate must have
    authority: str  # for the Host header
    path: str
    ca_bundle: str  # in base64. With none, the system's authorities are trusted.


def locate(client: Json, services: Mapping[str, str], reader: Reader) -> Address:
    """Raises NotConnected, or CallFailed if the URL is not one."""
    ca_bundle = client.get("caBundle", "")
    if url := client.get("url"):
        return _at_url(url, ca_bundle)
    if not (service := client.get("service")):
        raise NotConnected('it has no address. Give its "clientConfig" a "url"')
    key, port = make_key(service["namespace"], service["name"]), service.get("port", 443)
    name = f"{service['name']}.{service['namespace']}.svc"
    authority, spec = f"{name}:{port}", dig(reader.find("services", key) or EMPTY, "spec", default=EMPTY)
    if key in services:
        host, port = split_address(services[key])
    elif spec.get("type") == "ExternalName":
        host = spec.get("externalName", "")
    else:
        how = f"services: {{{key}: '127.0.0.1:PORT'}}"
        raise NotConnected(
            f"no pod of Service {quote(key)} really runs. Run the webhook yourself, and add {how} to --config"
        )
    return Address(host, port, name, _escaped(authority), _path(service.get("path", "")), ca_bundle)


def _at_url(url: str, ca_bundle: str) -> Address:
    try:
        parts = urllib.parse.urlsplit(url)
        host, port = parts.hostname, parts.port or 443
    except ValueError:
        raise CallFailed("could not get REST client: unparsable URL") from None
    if parts.scheme != "https" or not host:
        raise CallFailed("could not get REST client: the URL must start with https:// and a host")
    authority = _escaped(parts.netloc.rpartition("@")[2])
    return Address(host, port, host, authority, _path(urllib.parse.unquote(parts.path)), ca_bundle)


def _path(path: str) -> str:
    """Cleaned as Go's client cleans it. envtest writes two slashes after the port."""
    return _escaped(posixpath.normpath(f"/{path.lstrip('/')}"))


def _escaped(text: str) -> str:
    return urllib.parse.quote(text, safe="/:@$&+,;=[]", errors="replace")
