"""The client's half of a soak test, in a process of its own so that its memory and sockets can be counted.

Usage: python3 -m tests.support.soak_client JOB API URL [ARGUMENT]. It prints what it saw as JSON.
"""

import asyncio
import gc
import json
import os
import resource
import sys
from collections import Counter
from itertools import cycle, islice

from adapters import ADAPTERS, ChatRequest
from tests.support.loopback import ASK, acall, call, outcome

MEMORY_CAP = 512 * 2**20


def once(adapter, ways):
    return [outcome(call(way, adapter, "scripted", ASK))[:40] for way in ways.split(",")]


def many(adapter, count):
    """Makes `count` calls, a quarter in each way, and takes stock after the first tenth and the last."""
    outcomes = Counter()
    request = ChatRequest("Name a river.")
    models = cycle(["scripted"] * 98 + ["failing", "cut"])

    async def batch():
        for model in islice(models, int(count) // 40):
            outcomes.update(outcome(call(way, adapter, model, request)) for way in ("complete", "stream"))
            outcomes.update(
                [outcome(await acall(way, adapter, model, request)) for way in ("acomplete", "astream")]
            )

    stocks = []
    for _ in range(10):
        asyncio.run(batch())
        gc.collect()
        stocks.append({"descriptors": len(os.listdir("/dev/fd")), "blocks": sys.getallocatedblocks()})
    return {"outcomes": outcomes, "first": stocks[0], "last": stocks[-1]}


if __name__ == "__main__":
    job, api, url, argument = sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    with ADAPTERS[api](url, server="generic", timeout=60) as adapter:
        print(json.dumps({"once": once, "many": many}[job](adapter, argument)))
