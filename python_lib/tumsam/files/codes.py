"""Codes that stand for patients in what is handed on. The secret key that makes them stays behind."""

import hmac
import secrets
from contextlib import suppress
from pathlib import Path

from tumsam.errors import TumSamError

KEY_NAME = ".patient-key"


def keyed_code(key: Path, name: str) -> str:
    """Give a number from which nobody can find a name or an ID without the file `key`, which is made on first use.

    The code of the empty name tells one key from another.
    """
    key.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), key.open("x") as file:
        file.write(secrets.token_hex(32))
    if len(secret := key.read_bytes().strip()) != 64:
        raise TumSamError(f"{key} is damaged. Restore it, or a patient's visits would count as two patients.")
    return digits(hmac.new(secret, name.casefold().encode(errors="replace"), "sha256").hexdigest())


def digits(digest: str) -> str:
    return f"{int(digest, 16) % 10**10:010d}"
