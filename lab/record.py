"""Make every committed recording again, from the pinned servers: `python3 lab/record.py`."""

import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OLLAMA_MODELS = ("smollm2-135m", "smollm2-360m", "smollm2-135m-think", "smollm2-135m-tools")
INTERRUPT = ("--interrupt", shlex.join([sys.executable, "lab/interrupt.py"]))
RECORD_OLLAMA = ("record_wire.py", "record", *INTERRUPT, *(f"--model={name}" for name in OLLAMA_MODELS))
RECORD_LLAMA = ("record_wire.py", "record", *INTERRUPT)
STEPS = (
    ("ollama-0.24.0", (*RECORD_OLLAMA, "--out", "wire-record.json")),
    ("ollama-0.12.10", (*RECORD_OLLAMA, "--out", "evidence/ollama-0.12.10.recording.json")),
    ("llama-server", (*RECORD_LLAMA, "--out", "evidence/llama-server.recording.json")),
)


def main() -> int:
    commands = [["lab/run.py", "--server", server, "--", sys.executable, *step] for server, step in STEPS]
    for command in (*commands, ["record_wire.py", "report"]):
        if status := subprocess.run([sys.executable, *command], cwd=ROOT, check=False).returncode:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
