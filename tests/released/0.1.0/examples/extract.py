"""Extract a record from every .txt file in a folder, several at a time.

python3 examples/extract.py tickets/ records/

Each record is a file of its own, which appears whole or not at all. After a failure or a kill,
run it again: it does only the documents that have no record yet.
"""

import asyncio
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from adapters import Adapter, AdapterError, ChatRequest, from_env

# Time in the server's queue counts against the timeout, so keep this near what it runs in parallel.
WORKERS = 4
INSTRUCTION = "Classify this support ticket. Answer in JSON, with its topic and whether it is urgent."


@dataclass(frozen=True)
class Ticket:
    topic: Literal["billing", "delivery", "login", "other"]
    urgent: bool


def save(ticket: Ticket, record: Path) -> None:
    draft = record.with_suffix(".tmp")
    with draft.open("w") as file:
        json.dump(asdict(ticket), file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(record)


async def work(adapter: Adapter, documents: Iterator[Path], records: Path) -> int:
    """Take documents until none is left, and return how many failed."""
    failures = 0
    for document in documents:
        record = records / f"{document.stem}.json"
        if record.exists():
            continue
        try:
            messages = [("system", INSTRUCTION), ("user", document.read_text("utf-8-sig"))]
            request = ChatRequest(messages, max_tokens=100, schema=Ticket)
            reply = await adapter.acomplete(os.environ["ADAPTER_MODEL"], request)
        except (AdapterError, ValueError, OSError) as error:  # too long, blank, unreadable, an outage
            print(f"{document.name}: {error}", file=sys.stderr)
            failures += 1
        else:
            save(reply.data, record)
            print(record.name, flush=True)
    return failures


async def main(folder: Path, records: Path) -> int:
    documents = iter(sorted(path for path in folder.iterdir() if path.suffix == ".txt"))
    records.mkdir(parents=True, exist_ok=True)
    async with from_env() as adapter:
        failures = await asyncio.gather(*(work(adapter, documents, records) for _ in range(WORKERS)))
    return 1 if any(failures) else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(Path(sys.argv[1]), Path(sys.argv[2]))) if len(sys.argv) == 3 else __doc__)
