"""What the mock is asked."""

from bench.drivers import SERIAL, Ask
from bench.replies import MODEL, words

QUESTION = "What does HTTP stand for?"
SMALL = Ask(MODEL, [{"role": "user", "content": QUESTION}])


def prose(size: int) -> str:
    """`size` bytes, with the line breaks and quotes that JSON has to escape."""
    line = "".join(words(12)).strip() + ' "quoted".\n'
    return (line * (size // len(line) + 1))[: size - 1] + "."


def conversation(turns: int, size: int) -> Ask:
    """About `size` bytes in all. The user speaks first and last, so an even `turns` gains one."""
    roles = ["user", "assistant"] * (turns // 2) + ["user"]
    messages = [{"role": role, "content": prose(size // len(roles))} for role in roles]
    messages[-1]["content"] += SERIAL
    return Ask(MODEL, messages)
