"""Fetching a published file, checked against its checksum."""

from pathlib import Path

import pooch

from nirvana.errors import MissingData

PATIENCE = 5  # seconds of silence from the server, so that being offline costs little


def download(url: str, sha256: str, path: Path) -> Path:
    """Fetch `url` to `path`, whole or not at all. A file that is already there is the user's, and is left as it is."""
    if path.exists():
        return path
    advice = f"Fetch it by hand and save it as {path}."
    try:
        downloader = pooch.HTTPDownloader(timeout=PATIENCE)
        pooch.retrieve(url, f"sha256:{sha256}", fname=path.name, path=path.parent, downloader=downloader)
    except OSError as error:
        raise MissingData(f"Could not download {url} ({type(error).__name__}). {advice}") from error
    except ValueError as error:
        raise MissingData(f"What came from {url} does not have the SHA-256 checksum {sha256}. {advice}") from error
    return path
