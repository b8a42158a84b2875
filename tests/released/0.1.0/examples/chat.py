"""One turn of a conversation that is kept in a JSON file.

python3 examples/chat.py history.json "My name is Ada."
python3 examples/chat.py history.json "What is my name?"
"""

import json
import os
import sys
from pathlib import Path

from adapters import AdapterError, ChatRequest, Message, from_env


def main(history_file: Path, question: str) -> None:
    stored = json.loads(history_file.read_text()) if history_file.exists() else []
    history = [*map(Message.from_dict, stored), Message("user", question)]
    with from_env() as adapter:
        reply = adapter.complete(os.environ["ADAPTER_MODEL"], ChatRequest(history, max_tokens=200))
    print(reply.text)
    # Written beside it and then renamed, so that a crash cannot leave half a history.
    draft = history_file.with_name(history_file.name + ".tmp")
    draft.write_text(json.dumps([turn.to_dict() for turn in (*history, reply.message)], indent=2))
    draft.replace(history_file)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(Path(sys.argv[1]), sys.argv[2])
    except AdapterError as error:  # such as context_overflow, once the history outgrows the model
        sys.exit(f"{error.reason}: {error}")
