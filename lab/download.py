"""Download pinned model weights from huggingface.co."""

import hashlib
import http.client
import sys
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab import LabError, cache, say

HUB = "https://huggingface.co"
MEGABYTE = 1_000_000
BAR_WIDTH = 24


@dataclass(frozen=True)
class File:
    name: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Snapshot:
    repository: str
    revision: str
    files: tuple[File, ...]


_SHARED_FILES = (
    File("generation_config.json", 132, "87b916edaaab66b3899b9d0dd0752727dff6666686da0504d89ae0a6e055a013"),
    File("special_tokens_map.json", 655, "2b7379f3ae813529281a5c602bc5a11c1d4e0a99107aaa597fe936c1e813ca52"),
    File("tokenizer.json", 2_104_556, "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c"),
    File("tokenizer_config.json", 3_764, "4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df"),
)
SMOLLM2_135M = Snapshot(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    (
        *_SHARED_FILES,
        File("config.json", 861, "8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a"),
        File(
            "model.safetensors",
            269_060_552,
            "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
        ),
    ),
)
SMOLLM2_360M = Snapshot(
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "a10cc1512eabd3dde888204e902eca88bddb4951",
    (
        *_SHARED_FILES,
        File("config.json", 846, "224f72354f10d617a359cc82ad15a3c96e866b9b2ffadb81997eeea9e88e22ee"),
        File(
            "model.safetensors",
            723_674_912,
            "e6bffe7435d7ddc10fd3b9a9efd429dafbacb1cb17015fb5562664e7532bf86e",
        ),
    ),
)


def fetch(snapshot: Snapshot, hub: str = HUB) -> Path:
    """Return a folder that holds the snapshot's verified files."""
    name = snapshot.repository.rpartition("/")[2]

    def fill(draft: Path) -> None:
        with _progress(name, sum(file.size for file in snapshot.files)) as advance:
            for file in snapshot.files:
                url = f"{hub}/{snapshot.repository}/resolve/{snapshot.revision}/{file.name}"
                _save(url, file, draft, advance)

    return cache.folder(cache.root() / "downloads" / f"{name}-{cache.fingerprint(snapshot)}", fill)


def _save(url: str, file: File, folder: Path, advance: Callable[[int], None]) -> None:
    digest = hashlib.sha256()
    size = 0
    try:
        with urllib.request.urlopen(url, timeout=300) as reply, open(folder / file.name, "wb") as saved:
            while size <= file.size and (block := reply.read(MEGABYTE)):
                saved.write(block)
                digest.update(block)
                size += len(block)
                advance(len(block))
    except (OSError, http.client.HTTPException) as error:
        raise LabError(f"cannot download {url}: {error}") from error
    if size != file.size:
        raise LabError(f"{url} gave {size} bytes instead of {file.size}; run again to retry")
    if digest.hexdigest() != file.sha256:
        raise LabError(f"{url} does not have the pinned sha256; run again to retry")


@contextmanager
def _progress(name: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal; one line in a log."""
    if not sys.stderr.isatty():
        say(f"downloading {name} ({total // MEGABYTE} MB)")
        yield lambda _: None
        return
    done = 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        bar = "#" * (BAR_WIDTH * done // total)
        amount = f"{done // MEGABYTE}/{total // MEGABYTE} MB"
        print(f"\rlab: {name} [{bar:<{BAR_WIDTH}}] {amount}", end="", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        print(file=sys.stderr)
