"""Find a refiner's weights on this machine, fetching them once if they are published on Hugging Face."""

from pathlib import Path

from tumsam.errors import TumSamError
from tumsam.models.catalogue import user_folder
from tumsam.models.entry import RefinerEntry
from tumsam.progress import Progress


def weights_file(entry: RefinerEntry, progress: Progress) -> Path:
    (name,) = entry.files
    by_hand = user_folder(entry.kind) / entry.name / name
    if (entry.folder / name).exists() or not (entry.repository or entry.url):
        return entry.folder / name
    if by_hand.exists():
        return by_hand
    if entry.url:
        raise TumSamError(f"The weights of {entry.name} are missing. Download {entry.url} and save it as {by_hand}.")

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(entry.repository, name), str):
        return Path(cached)
    progress(f"Downloading {entry.title}, {entry.size_bytes / 1e6:.0f} MB, once")
    try:
        return Path(hf_hub_download(entry.repository, name))
    except Exception as error:  # its errors come from three HTTP libraries, by version
        raise TumSamError(
            f"The weights of {entry.name} are missing and could not be downloaded ({type(error).__name__}). Check the "
            f"network and the free disk space, or get https://huggingface.co/{entry.repository}/resolve/main/{name} "
            f"elsewhere and save it as {by_hand}. --refiner none works without them."
        ) from error
