"""A scripted Ollama that chats, counts and embeds."""

import json

from tests.support.scripted import MODEL, ScriptedOllama, scripted

EMBEDDER = "embedder"


def measuring_ollama():
    """A text's vector is its length and 0.1. The embedding model's window is 100 characters."""

    def embed(request):
        body = json.loads(request.body)
        if not body["truncate"] and max(map(len, body["input"])) > 100:
            return scripted(400, {"error": "the input length exceeds the context length"})
        vectors = [[len(text), 0.1][: body.get("dimensions")] for text in body["input"]]
        return {"embeddings": vectors, "prompt_eval_count": sum(map(len, body["input"]))}

    server = ScriptedOllama(models={MODEL: {}, EMBEDDER: {"capabilities": ["embedding"]}}, counts=None)
    server.routes["/api/embed"] = embed
    return server
