"""Fetch published weights: from a URL when asked to, and from Hugging Face on first use."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tumsam import __version__
from tumsam.errors import TumSamError, setting
from tumsam.models.catalogue import check_installed, user_folder
from tumsam.models.entry import ENTRY_FILE, Entry, RefinerEntry
from tumsam.progress import Progress

_MEGABYTE = 1_000_000
_TIMEOUT_SECONDS = 60
_RETRIES, _PAUSE_S = 4, 1.0  # each pause is twice the last, unless the server names one
_BUSY = (429, 500, 502, 503, 504)


def download(entry: Entry, target: Path, progress: Progress) -> None:
    """Fetch a model's published file. A busy or unreachable server is asked again, after a pause."""
    with _system_certificates():
        import requests
        from urllib3.util import Retry

        stage = f"Downloading {entry.title} (MB)"
        progress(stage)
        retry = Retry(_RETRIES, backoff_factor=_PAUSE_S, status_forcelist=_BUSY, raise_on_status=False)
        try:
            with requests.Session() as session, target.open("wb") as file:
                for scheme in ("http://", "https://"):
                    session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
                # Zenodo has refused the default name, which scrapers share.
                session.headers["User-Agent"] = f"TumSam/{__version__}"
                response = session.get(entry.url, stream=True, timeout=_TIMEOUT_SECONDS)
                response.raise_for_status()
                total_mb = math.ceil(int(response.headers.get("Content-Length", 0)) / _MEGABYTE)
                for chunk in response.iter_content(_MEGABYTE):
                    file.write(chunk)
                    progress(stage, min(math.ceil(file.tell() / _MEGABYTE), total_mb), total_mb)
        except requests.RequestException as error:
            cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
            raise TumSamError(
                f"{entry.url} could not be downloaded ({cause}). Try again, or get the file elsewhere.",
                f"To install it from there, run: tumsam models install {entry.name} --from FILE",
                "not_installed",
            ) from error


@contextmanager
def _system_certificates() -> Iterator[None]:
    """Trust what the operating system trusts. Behind a hospital's proxy that inspects TLS, nothing else works."""
    import truststore

    truststore.inject_into_ssl()
    try:
        yield
    finally:
        truststore.extract_from_ssl()


def local_weights(entry: RefinerEntry) -> Path | None:
    """The path of a refiner's weights, or None if they would have to be downloaded."""
    check_installed(entry)
    if len(entry.files) != 1:
        raise TumSamError(f"{entry.folder / ENTRY_FILE} must list one file under 'files': the weights. Correct it.")
    (name,) = entry.files
    if (entry.folder / name).exists() or not entry.repository:
        return entry.folder / name
    if (by_hand := user_folder(entry.kind) / entry.name / name).exists():
        return by_hand

    from huggingface_hub import try_to_load_from_cache

    return Path(cached) if isinstance(cached := try_to_load_from_cache(entry.repository, name), str) else None


def weights_file(entry: RefinerEntry, progress: Progress) -> Path:
    """The path of a refiner's weights, which are fetched from Hugging Face if they are not here yet."""
    if path := local_weights(entry):
        return path

    from huggingface_hub import hf_hub_download

    (name,) = entry.files
    by_hand = user_folder(entry.kind) / entry.name / name
    progress(f"Downloading {entry.title}, {entry.size_bytes / 1e6:.0f} MB, once")
    try:
        with _system_certificates():
            return Path(hf_hub_download(entry.repository, name, library_name="TumSam", library_version=__version__))
    except Exception as error:  # its errors come from three HTTP libraries, by version
        raise TumSamError(
            f"The weights of {entry.name} are missing and could not be downloaded ({type(error).__name__}). Check the "
            f"network and the free disk space, or get https://huggingface.co/{entry.repository}/resolve/main/{name} "
            f"elsewhere and save it as {by_hand}. {setting('refiner', 'none')} works without them."
        ) from error
