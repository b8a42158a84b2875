"""The models that the mock hosts, and all that it says about them but a chat's reply. No I/O."""

import json
import struct
import time
from base64 import b64encode
from collections.abc import Iterator
from functools import cache
from random import Random
from zlib import crc32

from bench import clients
from bench.clients import ANTHROPIC, EMBED_PATHS, NATIVE, OPENAI
from bench.replies import MODEL, TIME, Document, encode

EMBEDDER = "bench-embedder"
#: Holds the 1 MB conversation at four bytes a token, but not provably: a token can be a single byte.
WINDOW = 262_144
WIDTH = 768
_DISTINCT_VECTORS = 64
# A client reads the whole list to find one model, so the list is as long as a user's might be.
_PULLED = (*(f"other-model-{number}" for number in range(6)), EMBEDDER, MODEL)
_ON_V1 = {"/v1/models", EMBED_PATHS[OPENAI], clients.PATHS[OPENAI], clients.PATHS[ANTHROPIC]}
_ON_API = {"/api/version", "/api/tags", "/api/show", "/api/ps", EMBED_PATHS[NATIVE], clients.PATHS[NATIVE]}
#: By guise, the paths that the mock answers.
PATHS = {"Ollama": _ON_V1 | _ON_API, "generic": _ON_V1}
_DETAILS = {
    "parent_model": "",
    "format": "gguf",
    "family": "llama",
    "families": ["llama"],
    "parameter_size": "4.0B",
    "quantization_level": "Q4_K_M",
}
_TEMPLATE = "{{ .Tools }}{{ range .Messages }}<|{{ .Role }}|>{{ .Content }}<|end|>{{ end }}<|assistant|>"


def look_up(guise: str, path: str, model: str) -> bytes:
    answer = _looked_up(guise, path, model)
    if path != "/api/ps":
        return answer
    # Every call moves the time at which Ollama will unload its model, so no two of these answers are alike.
    return answer.replace(TIME.encode(), f"{TIME[:-10]}{time.time_ns() % 10**9:09}Z".encode())


@cache
def _looked_up(guise: str, path: str, model: str) -> bytes:
    names = [f"{name}:latest" if guise == "Ollama" else name for name in _PULLED]
    owner = "library" if guise == "Ollama" else "system"
    loaded = {"expires_at": TIME, "size_vram": 0, "context_length": WINDOW}
    answers = {
        "/api/version": {"version": "0.24.0"},
        "/api/tags": {"models": [_listed(name) | {"modified_at": TIME} for name in _PULLED]},
        "/api/show": _shown(model),
        "/api/ps": {"models": [_listed(MODEL) | loaded]},
        "/v1/models": {
            "object": "list",
            "data": [{"id": name, "object": "model", "created": 0, "owned_by": owner} for name in names],
        },
    }
    return encode(answers[path])


def _listed(model: str) -> Document:
    name, digest = f"{model}:latest", f"{crc32(model.encode()):08x}" * 8
    return {"name": name, "model": name, "size": 2_497_280_256, "digest": digest, "details": _DETAILS}


def _shown(model: str) -> Document:
    sizes = {"general.architecture": "llama", "llama.block_count": 36, "llama.context_length": WINDOW}
    return {
        "parameters": 'stop                           "<|end|>"',
        "template": _TEMPLATE,
        "details": _DETAILS,
        "model_info": sizes,
        # Most of a real answer's size, which a client has to parse.
        "tensors": [
            {"name": f"blk.{n // 9}.{n % 9}.weight", "type": "Q4_K", "shape": [2560, 4096]}
            for n in range(324)
        ],
        "capabilities": ["embedding"] if model == EMBEDDER else ["completion", "tools", "thinking"],
        "modified_at": TIME,
    }


def without_generating(request: Document) -> Document | None:
    """Ollama's answer to a chat request that only loads the model, or only renders the template."""
    head = {"model": MODEL, "created_at": TIME, "message": {"role": "assistant", "content": ""}}
    if not request["messages"]:
        return head | {"done": True, "done_reason": "load"}
    if request.get("_debug_render_only"):
        turns = "".join(f"<|{turn['role']}|>{turn['content']}<|end|>" for turn in request["messages"])
        return head | {"done": False, "_debug_info": {"rendered_template": f"{turns}<|assistant|>"}}
    return None


def count_tokens(request: Document) -> int:
    """Four characters a token, and four tokens around each part. It is the same in every format."""
    return sum(4 + len(part) // 4 for part in _parts(request) if part)


def _parts(request: Document) -> Iterator[str]:
    for tool in request.get("tools") or ():
        tool = tool.get("function", tool)
        yield json.dumps(
            [tool["name"], tool.get("description"), tool.get("parameters") or tool.get("input_schema")]
        )
    yield from _content(request.get("system"))
    for turn in request["messages"]:
        yield from _content(turn.get("content"))
        for call in turn.get("tool_calls") or ():
            name, given = call["function"]["name"], call["function"]["arguments"]
            yield json.dumps([name, json.loads(given) if isinstance(given, str) else given])


def _content(content: str | list[Document] | None) -> Iterator[str]:
    if isinstance(content, str):
        yield content
        return
    for block in content or ():
        if block["type"] == "tool_use":
            yield json.dumps([block["name"], block["input"]])
        else:
            yield from _content(block.get("text") or block.get("content"))


def vector(text: str) -> tuple[float, ...]:
    return _vector(crc32(text.encode()) % _DISTINCT_VECTORS)


@cache
def _vector(seed: int) -> tuple[float, ...]:
    random = Random(seed)
    return struct.unpack(
        f"{WIDTH}f", struct.pack(f"{WIDTH}f", *(random.gauss(0, 0.036) for _ in range(WIDTH)))
    )


@cache
def _spelled(seed: int, is_base64: bool) -> bytes:
    if is_base64:
        return b'"%s"' % b64encode(struct.pack(f"<{WIDTH}f", *_vector(seed)))
    return b"[%s]" % b",".join(b"%.8g" % each for each in _vector(seed))  # about what Go gives a float32


def embeddings(path: str, request: Document) -> bytes:
    texts, is_base64 = request["input"], request.get("encoding_format") == "base64"
    vectors = [_spelled(crc32(text.encode()) % _DISTINCT_VECTORS, is_base64) for text in texts]
    tokens, model = sum(2 + len(text) // 4 for text in texts), encode(EMBEDDER)
    if path == EMBED_PATHS[NATIVE]:
        return b'{"model":%s,"embeddings":[%s],"prompt_eval_count":%d}' % (model, b",".join(vectors), tokens)
    data = b",".join(
        b'{"object":"embedding","index":%d,"embedding":%s}' % each for each in enumerate(vectors)
    )
    usage = encode({"prompt_tokens": tokens, "total_tokens": tokens})
    return b'{"object":"list","data":[%s],"model":%s,"usage":%s}' % (data, model, usage)
