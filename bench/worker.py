"""Runs in a client's environment. Reads one job a line, and answers each with a line of JSON."""

import asyncio
import json
import os
import socket
import sys
import time
from collections.abc import Callable
from importlib import import_module
from itertools import count
from typing import Any

from bench.drivers import SERIAL, Ask, BaseDriver, Seen, Target

_MOST_REPEATS = 10_000
_serials = count(os.getpid() % 1000 * 1000)  # workers share a real server's prompt cache


class Jobs:
    def __init__(self, client: str) -> None:
        self._driver_class: type[BaseDriver] = import_module(
            f"bench.drivers.{client.replace('-', '_')}"
        ).Driver
        self._runner = asyncio.Runner()
        # Collecting an async client can unregister a descriptor that its successor now has, which hangs it.
        self._retired: list[BaseDriver] = []

    def open(self, target: list[Any], ask: list[Any]) -> dict[str, Any]:
        """Make a new client, so that nothing learnt in one workload helps or hinders the next."""
        self._driver, self._ask = self._driver_class(Target(*target)), Ask(*ask)
        self._retired.append(self._driver)
        return {}

    def repeat(self, method: str, at_once: int, seconds: float, pause: float) -> dict[str, Any]:
        """Call a driver's method at least once, and until `seconds` have passed. Each follows a `pause`."""
        step = self._step(method, at_once)
        seen: list[Seen] = []
        cpu, wall = time.process_time(), time.perf_counter()
        for _ in range(_MOST_REPEATS):
            if pause:
                time.sleep(pause)
            seen += step()
            if time.perf_counter() - wall >= seconds:
                break
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        distinct = {json.dumps(_summary(each)) for each in seen}
        return {"calls": len(seen), "cpu": cpu, "wall": wall, "replies": list(map(json.loads, distinct))}

    def attempt(self, method: str) -> dict[str, Any]:
        started = time.perf_counter()
        try:
            outcome = _summary(getattr(self._driver, method)(self._ask))
        except Exception as error:
            classes = [f"{each.__module__}.{each.__name__}" for each in type(error).__mro__]
            outcome = {"raised": classes, "message": str(error)[:300]}
        return outcome | {"seconds": time.perf_counter() - started}

    def _step(self, method: str, at_once: int) -> Callable[[], list[Seen]]:
        run, ask = getattr(self._driver, method), self._ask
        if not method.startswith("a"):
            if SERIAL in str(ask.messages[-1:]):
                return lambda: [run(_numbered(ask))]
            return lambda: [run(ask) for _ in range(at_once)]  # in a row

        async def together() -> list[Seen]:
            return (
                await asyncio.gather(*(run(ask) for _ in range(at_once))) if at_once > 1 else [await run(ask)]
            )

        loop = self._runner.get_loop()
        return lambda: loop.run_until_complete(together())


def _numbered(ask: Ask) -> Ask:
    *earlier, last = ask.messages
    content = last["content"].replace(SERIAL, str(next(_serials)))
    return ask._replace(messages=[*earlier, last | {"content": content}])


def _summary(seen: Seen) -> dict[str, Any]:
    read = {"finish": seen.finish, "output_tokens": seen.output_tokens, "arguments": seen.arguments}
    return {"text": "".join(seen.parts), "numbers": seen.numbers} | read


def _confine(ports: set[int]) -> None:
    """Stop the run if a client dials anything but the benchmark's own servers."""
    connect, resolve = socket.socket.connect, socket.getaddrinfo

    def check(host: str | bytes, port: int | str) -> None:
        if host not in ("127.0.0.1", b"127.0.0.1") or int(port) not in ports:
            print(f"the client tried to reach {host!r}, port {port}", file=sys.stderr)
            os._exit(1)  # an exception could be swallowed

    def checked_connect(self: socket.socket, address: Any) -> None:
        check(*address[:2])
        connect(self, address)

    def checked_resolve(host: Any, port: Any, *arguments: Any, **settings: Any) -> Any:
        check(host, port)
        return resolve(host, port, *arguments, **settings)

    socket.socket.connect = checked_connect  # type: ignore[method-assign, assignment]
    socket.getaddrinfo = checked_resolve


def main(client: str, *ports: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # some clients print
    _confine(set(map(int, ports)))
    jobs = Jobs(client)
    for line in sys.stdin:
        job = json.loads(line)
        print(json.dumps(getattr(jobs, job.pop("do"))(**job)), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
