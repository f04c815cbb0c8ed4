import socket
import ssl
import threading
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from controlplane.apiserver.credentials import issue_certificates, load_or_create, write_kubeconfig
from controlplane.objects.errors import UserError


def handshake(credentials, host):
    """The protocol that a strict client and the server agree on."""
    client = ssl.create_default_context(cadata=credentials.ca_pem.decode())
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    ours, theirs = socket.socketpair()
    with credentials.tls.wrap_socket(theirs, server_side=True, do_handshake_on_connect=False) as server:
        thread = threading.Thread(target=server.do_handshake)
        thread.start()
        with client.wrap_socket(ours, server_hostname=host) as connection:
            thread.join()
            return connection.version()


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "::1"])
def test_a_strict_client_trusts_the_server_at_any_name_for_loopback(tmp_path, host):
    assert handshake(load_or_create(tmp_path), host) == "TLSv1.3"


def test_they_survive_a_restart_and_differ_between_folders(tmp_path):
    (tmp_path / "other").mkdir()
    first, again, other = (load_or_create(folder) for folder in (tmp_path, tmp_path, tmp_path / "other"))
    assert (first.token, first.ca_pem) == (again.token, again.ca_pem)
    assert first.token != other.token
    assert first.token not in repr(first)


def test_only_their_owner_can_read_them_even_if_an_old_kubeconfig_was_open_to_all(tmp_path):
    path = tmp_path / "kubeconfig"
    path.touch(0o644)
    credentials = load_or_create(tmp_path)
    write_kubeconfig(path, credentials, 1234)
    modes = {each.name: each.stat().st_mode & 0o777 for each in tmp_path.iterdir()}
    assert modes == dict.fromkeys(("kubeconfig", "tls.pem", "token"), 0o600)
    assert yaml.safe_load(path.read_text())["clusters"][0]["cluster"]["server"] == "https://127.0.0.1:1234"


@pytest.mark.parametrize(("age_days", "renewed"), [(700, False), (800, True), (900, True), (-5, True)])
def test_certificates_out_of_date_or_nearly_so_are_renewed_and_the_token_stays(tmp_path, age_days, renewed):
    token, old = load_or_create(tmp_path).token, issue_certificates(datetime.now(UTC) - timedelta(age_days))
    (tmp_path / "tls.pem").write_bytes(old)
    credentials = load_or_create(tmp_path)
    assert (credentials.ca_pem not in old, credentials.token) == (renewed, token)
    assert handshake(credentials, "localhost")


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("token", lambda data: b""),
        ("token", lambda data: b"\0" * len(data)),
        ("tls.pem", lambda data: b""),
        ("tls.pem", lambda data: data[:-300]),
        ("tls.pem", lambda data: data[100:]),
    ],
)
def test_a_damaged_file_is_named_and_left_as_it_is(tmp_path, name, damage):
    load_or_create(tmp_path)
    path = tmp_path / name
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(UserError, match=f"{name} is damaged"):
        load_or_create(tmp_path)
    assert path.read_bytes() == damaged
