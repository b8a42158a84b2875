"""Print an answer as it arrives.

python3 examples/stream.py "What does HTTP stand for?"
"""

import os
import sys

from adapters import AdapterError, ChatRequest, from_env


def main(question: str) -> None:
    request = ChatRequest(question, max_tokens=200)
    with from_env() as adapter, adapter.stream(os.environ["ADAPTER_MODEL"], request) as stream:
        for delta in stream:
            print(delta.text, end="", flush=True)
    print()
    print(f"finish: {stream.result.finish}, tokens: {stream.result.output_tokens}", file=sys.stderr)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        main(sys.argv[1])
    except AdapterError as error:  # a stream that breaks off raises; it never just ends
        sys.exit(f"\n{error.reason}: {error}")
