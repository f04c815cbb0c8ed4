"""Private keys, and the files that hold a data folder's secrets."""

import os
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from controlplane.objects.errors import UserError

PrivateKey = ec.EllipticCurvePrivateKey


def new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: PrivateKey) -> bytes:
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())


def read_key(path: Path) -> PrivateKey:
    """Raises UserError unless the file holds a key such as `new_key` makes."""
    try:
        key = serialization.load_pem_private_key(read_private(path), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise damaged(path) from None
    if not (isinstance(key, PrivateKey) and isinstance(key.curve, ec.SECP256R1)):
        raise damaged(path)
    return key


def damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged; delete it, and a new one is made when it is needed")


def read_private(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def write_private(path: Path, data: bytes) -> None:
    """Readers see the old file or the whole new one, and only its owner can read either."""
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.unlink(missing_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def write_key(path: Path, pem: bytes) -> None:
    """Also flushes the file's name, so that nothing that the key signs can outlast it in a power cut."""
    write_private(path, pem)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
