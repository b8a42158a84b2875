"""Ask several questions at once, through one adapter.

python3 examples/ask_many.py "What is the capital of France?" "What is the capital of Kenya?"
"""

import asyncio
import os
import sys

from adapters import Adapter, AdapterError, ChatRequest, from_env


async def answer(adapter: Adapter, question: str) -> bool:
    try:
        reply = await adapter.acomplete(os.environ["ADAPTER_MODEL"], ChatRequest(question, max_tokens=200))
    except AdapterError as error:
        print(f"{question}\n  {error.reason}: {error}", file=sys.stderr)
        return False
    print(f"{question}\n  {reply.text}")
    return True


async def main(questions: list[str]) -> int:
    async with from_env() as adapter:
        answered = await asyncio.gather(*(answer(adapter, question) for question in questions))
    return 0 if all(answered) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1:])) if sys.argv[1:] else __doc__)
