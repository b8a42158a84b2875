"""Make the committed evidence again, from the pinned servers: recordings, manifests and what they feed."""

import re
import shlex
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from adapter_tools import manifest, matrix  # noqa: E402
from adapter_tools.contract.samples import NEEDED_CASES  # noqa: E402
from lab import models, servers  # noqa: E402

OLLAMA_MODELS = ("smollm2-135m", "smollm2-360m", "smollm2-135m-think", "smollm2-135m-tools")
SMALL_MODEL = "smollm2-135m-ctx256"
EVERY_MODEL = tuple(f"--model={name}" for name in OLLAMA_MODELS)
RECORD = (sys.executable, "record_wire.py", "record")
RECORD_ALL = (*RECORD, "--interrupt", shlex.join([sys.executable, "lab/interrupt.py"]))
RECORDINGS = (
    ("ollama-0.24.0", (*RECORD_ALL, *EVERY_MODEL), "wire-record.json"),
    ("ollama-0.12.10", (*RECORD_ALL, *EVERY_MODEL), "evidence/ollama-0.12.10.recording.json"),
    ("llama-server", RECORD_ALL, "evidence/llama-server.recording.json"),
)
EMBED = ("record_wire.py", "record", f"--model={models.EMBEDDING_MODEL}")
# These write their own files, beside themselves.
EXAMPLE = ("env", f"PYTHONPATH={ROOT}", "ADAPTER_RECORD=1", sys.executable)
EXAMPLES = (
    (*EXAMPLE, "examples/responses/responses_adapter.py", "smollm2-135m-think", "smollm2-135m-tools"),
    (*EXAMPLE, "examples/testing/test_triage.py"),
)
PROBE = (sys.executable, "adapters.py", "probe")
PROBE_SMALL = (*PROBE, f"--model={SMALL_MODEL}")
AT_SMALL_URL = ("sh", "-c", 'ADAPTER_BASE_URL="$ADAPTER_LAB_SMALL_URL" exec "$@"', "sh")
MANIFESTS = (
    ("ollama-0.12.10", (*PROBE_SMALL, *EVERY_MODEL), "evidence/ollama-0.12.10.manifest.json"),
    ("ollama-0.24.0", (*PROBE_SMALL, *EVERY_MODEL), "evidence/ollama-0.24.0.manifest.json"),
    ("llama-server", PROBE, "evidence/llama-server.manifest.json"),
    ("llama-server", (*AT_SMALL_URL, *PROBE_SMALL), "evidence/llama-server-ctx256.manifest.json"),
)
SLOTS_MODEL = "smollm2-135m-slots"
SLOTS_PROBES = ("n", "completions", "completions_n", "embeddings", "embeddings_tokens")
SLOTS_MANIFEST = "evidence/llama-server-slots.manifest.json"


def _cases(*names: str) -> tuple[str, ...]:
    return tuple(f"--case={name}" for name in (*NEEDED_CASES, *names))


_PLAIN_CASES = ("stop", "seed", "top-p", "schema")
_TOOL_CASES = ("tool-call", "tool-call-stream", "two-tool-calls", "tool-result", "tool-call-cut")
# These are made one server at a time, as most need something installed. Each entry is a file in evidence/.
# A server that does not declare what its model can do is given the cases that the model can.
MORE = {
    "vllm": {"vllm.recording": RECORD_ALL, "vllm.manifest": PROBE},
    "litellm": {
        "litellm.recording": (
            *RECORD_ALL,
            "--model=smollm2-135m-think",
            *_cases(*_PLAIN_CASES, "thinking", "thinking-stream", "stream-killed"),
        ),
        "litellm-tools.recording": (*RECORD, "--model=smollm2-135m-tools", *_cases(*_TOOL_CASES)),
        "litellm-generate.recording": (*RECORD, "--model=smollm2-135m-generate", *_cases()),
        "litellm.manifest": PROBE,
    },
    "llama-cpp-python": {
        "llama-cpp-python.recording": (*RECORD_ALL, *_cases(*_PLAIN_CASES, "image", "stream-killed")),
        "llama-cpp-python.manifest": PROBE,
    },
    "transformers": {
        "transformers.recording": (*RECORD, *_cases(*_PLAIN_CASES)),
        "transformers.manifest": PROBE,
    },
    "ollama-vision": {"ollama-vision.recording": (*RECORD, *_cases("image"))},
    "llama-server-vision": {"llama-server-vision.recording": (*RECORD, *_cases("image"))},
}
PAGE = ROOT / "docs/capabilities.md"
# Each model, and the probes that it is there to show. None named means all.
TABLES = {
    "smollm2-135m": (),
    "smollm2-135m-think": ("thinking", "thinking_off"),
    "smollm2-135m-tools": ("tools", "tool_choice", "tool_choice_required"),
    SMALL_MODEL: ("tools", "context_overflow"),
    SLOTS_MODEL: SLOTS_PROBES,
}


def page_with_matrix() -> str:
    """The capabilities page, with the matrix that the committed manifests give."""
    paths = [*(path for _, _, path in MANIFESTS), SLOTS_MANIFEST]
    measured = [each for path in paths for each in manifest.load(ROOT / path)]
    tables = "\n\n".join(
        matrix.markdown([each for each in measured if each.provenance.model == model], probes)
        for model, probes in TABLES.items()
    )
    between_marks = r"(?s)(?<=<!-- matrix -->\n).*(?=<!-- end of matrix -->)"
    page, found = re.subn(between_marks, lambda _: f"\n{tables}\n\n", PAGE.read_text("utf-8"))
    if not found:
        raise ValueError(f"{PAGE.name} has lost the comments that mark its matrix")
    return page


def _run(*arguments: str) -> None:
    if status := subprocess.run([sys.executable, *arguments], cwd=ROOT, check=False).returncode:
        sys.exit(status)


def probe_two_slots() -> None:
    """No other command needs this server, so lab/run.py does not start it."""
    with servers.llama_server(*servers.SLOTS_FLAGS) as server:
        chosen = (f"--model={SLOTS_MODEL}", *(f"--probe={name}" for name in SLOTS_PROBES))
        _run("adapters.py", "probe", "--base-url", server.url, *chosen, "--out", SLOTS_MANIFEST)


def record_embeddings() -> None:
    for name in ("ollama-0.24.0", "ollama-0.12.10", "llama-server"):
        is_llama = name == "llama-server"
        with servers.llama_server(*servers.EMBEDDING_FLAGS) if is_llama else servers.ollama(name) as server:
            _run(*EMBED, "--base-url", server.url, "--out", f"evidence/{name}-minilm.recording.json")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=("recordings", "manifests"), help="default: both")
    parser.add_argument("--server", choices=MORE, help="this one, instead of Ollama and llama-server")
    arguments = parser.parse_args()
    only = arguments.only
    if arguments.server:
        for name, command in MORE[arguments.server].items():
            if only is None or name.endswith(only.removesuffix("s")):
                _run(
                    "lab/run.py",
                    "--server",
                    arguments.server,
                    "--",
                    *command,
                    "--out",
                    f"evidence/{name}.json",
                )
        return
    if only != "manifests":
        for server, command, path in RECORDINGS:
            _run("lab/run.py", "--server", server, "--", *command, "--out", path)
        for command in EXAMPLES:
            _run("lab/run.py", "--server", "ollama-0.24.0", "--", *command)
        record_embeddings()
        _run("record_wire.py", "report")
    if only != "recordings":
        for server, probe, path in MANIFESTS:
            _run("lab/run.py", "--server", server, "--", *probe, "--out", path)
        probe_two_slots()
        PAGE.write_text(page_with_matrix(), "utf-8")


if __name__ == "__main__":
    main()
