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
MINILM = Snapshot(
    "sentence-transformers/all-MiniLM-L6-v2",
    "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    (
        File(
            "1_Pooling/config.json", 190, "4be450dde3b0273bb9787637cfbd28fe04a7ba6ab9d36ac48e92b11e350ffc23"
        ),
        File("config.json", 612, "953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41"),
        File(
            "model.safetensors",
            90_868_376,
            "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
        ),
        File("modules.json", 349, "84e40c8e006c9b1d6c122e02cba9b02458120b5fb0c87b746c41e0207cf642cf"),
        File(
            "sentence_bert_config.json",
            53,
            "fc1993fde0a95c24ec6c022539d41cf6e2f7c9721e5415d6fb6897472a9cd4b7",
        ),
        File(
            "special_tokens_map.json", 112, "303df45a03609e4ead04bc3dc1536d0ab19b5358db685b6f3da123d05ec200e3"
        ),
        File("tokenizer.json", 466_247, "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037"),
        File(
            "tokenizer_config.json", 350, "acb92769e8195aabd29b7b2137a9e6d6e25c476a4f15aa4355c233426c61576b"
        ),
    ),
)
SMOLVLM_256M = Snapshot(
    "HuggingFaceTB/SmolVLM-256M-Instruct",
    "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
    (
        File("added_tokens.json", 4_739, "74135b8664b56088c0006f1c8e848d79a8eba003411f72ebf1dc2ee96227be3a"),
        File("chat_template.json", 516, "12462caec000542ca1bb73cd0ba25aaf320d90335fc46731fa6a8355ea34bd26"),
        File("config.json", 7_353, "b70fb4bfde88df9eeebc9d8ff523733b8bf70d6c9b06c610325960e06ae9db52"),
        File(
            "generation_config.json", 136, "067a2a54e5f87162ecac6e0e911cc4665fc8f7f3324794ecbac0f76badb56636"
        ),
        File(
            "model.safetensors",
            513_028_808,
            "74dea5904032e5ae99a2e0eef5179e6ac0f1dedc3ab0c7c2a5d4d387c843203e",
        ),
        File(
            "preprocessor_config.json",
            486,
            "6cb6e36d6fcb88ca1502c4a26750715dc3e7dedddc9a8f17b27d8d167d1457e7",
        ),
        File("processor_config.json", 68, "e7bff42da73ae9eec9042ef20e066e11f1ee20f025358ff79131e3c0fb549b46"),
        File(
            "special_tokens_map.json",
            1_069,
            "aa0ff906077086dfa9734a7f97f68c825877a48f9468807be65504495cdeef09",
        ),
        File("tokenizer.json", 3_548_256, "5ece781dc8d2b2f3e2f289ca0ae50b17cfc27dd27bfe7971bb8241e0b964331a"),
        File(
            "tokenizer_config.json",
            28_336,
            "8a68fb58021bc3df79d70f3d5fa79d2e709083872be1f6965cc9bcd12f3ba66a",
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
    (folder / file.name).parent.mkdir(exist_ok=True)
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
