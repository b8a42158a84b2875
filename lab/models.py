"""Build the lab's models, as an Ollama store and as GGUF files."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from lab import LabError, cache, download, processes, say
from lab.programs import Program

TEMPLATES = Path(__file__).parent / "templates"
WEIGHTS = {"smollm2-135m": download.SMOLLM2_135M, "smollm2-360m": download.SMOLLM2_360M}
VARIANTS = ("smollm2-135m-think", "smollm2-135m-tools", "smollm2-135m-ctx256")
EMBEDDING_MODEL = "minilm"
JINJA_TEMPLATE = "think-tools.jinja"


def serve_store(
    ollama: Program, store: Path, env: Mapping[str, str]
) -> AbstractContextManager[processes.Server]:
    port = processes.free_port()
    settings = {
        "OLLAMA_HOST": f"{processes.LOOPBACK}:{port}",
        "OLLAMA_MODELS": "models",  # relative, so that no machine path shows in a reply
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_NOPRUNE": "1",  # other labs share the store
    }
    command = [str(ollama.path), "serve"]
    return processes.serving(command, port=port, health="/api/version", folder=store, env={**settings, **env})


def ollama_store(builder: Program) -> Path:
    """A folder whose `models` holds every model."""
    plain, embedding = _plain_store(builder), _embedding_store(builder)
    modelfiles = {name: (TEMPLATES / f"{name}.Modelfile").read_text() for name in VARIANTS}

    def fill(draft: Path) -> None:
        for store in (plain, embedding):
            for part, copy in (("models/blobs", os.link), ("models/manifests", shutil.copy)):
                shutil.copytree(store / part, draft / part, copy_function=copy, dirs_exist_ok=True)
        _create(builder, draft, modelfiles)

    return cache.folder(entry("all", plain.name, embedding.name, modelfiles), fill)


def gguf_folder(builder: Program) -> Path:
    """A folder with NAME.gguf for each plain model, and the jinja template."""
    plain, embedding = _plain_store(builder), _embedding_store(builder)
    template = (TEMPLATES / JINJA_TEMPLATE).read_text()

    def fill(draft: Path) -> None:
        (draft / JINJA_TEMPLATE).write_text(template)
        for name in WEIGHTS:
            os.link(_weights_blob(plain, name), draft / f"{name}.gguf")
        os.link(_weights_blob(embedding, EMBEDDING_MODEL), draft / f"{EMBEDDING_MODEL}.gguf")

    return cache.folder(entry("gguf", plain.name, embedding.name, template), fill)


def _plain_store(builder: Program) -> Path:
    """The slow conversion, kept apart so that a change to a variant does not repeat it."""
    chat = (TEMPLATES / "chat.Modelfile").read_text()

    def fill(draft: Path) -> None:
        modelfiles = {name: f'FROM "{download.fetch(files)}"\n{chat}' for name, files in WEIGHTS.items()}
        _create(builder, draft, modelfiles, "--quantize", "q8_0")

    return cache.folder(entry("plain", builder.build, WEIGHTS, chat), fill)


def _embedding_store(builder: Program) -> Path:
    """Made through the HTTP API, because `ollama create` leaves out the pooling file in its subfolder."""

    def fill(draft: Path) -> None:
        source = download.fetch(download.MINILM)
        files = {file.name: source / file.name for file in download.MINILM.files}
        create_from_files(builder, draft, files, model=EMBEDDING_MODEL, parameters={"num_thread": 1})

    return cache.folder(entry("embedding", builder.build, download.MINILM), fill)


def entry(kind: str, *inputs: object) -> Path:
    return cache.root() / "models" / f"{kind}-{cache.fingerprint(*inputs)}"


def _serve_to_build(builder: Program, store: Path) -> AbstractContextManager[processes.Server]:
    # Conversion makes symlinks into the store, which a relative path would break.
    return serve_store(builder, store, {"OLLAMA_MODELS": str(store / "models")})


def _create(builder: Program, store: Path, modelfiles: Mapping[str, str], *flags: str) -> None:
    with _serve_to_build(builder, store) as server:
        home = server.log.parent
        env = {**processes.isolated_env(home), "OLLAMA_HOST": server.url}
        for name, text in modelfiles.items():
            say(f"creating {name}")
            modelfile = home / "Modelfile"
            modelfile.write_text(text)
            command = [str(builder.path), "create", name, "--file", str(modelfile), *flags]
            processes.run_step(f"create {name}", command, env)
    _drop_unused_blobs(store)


def create_from_files(builder: Program, store: Path, files: Mapping[str, Path], **recipe: object) -> None:
    """Create a model through the HTTP API. `recipe` has the other fields of /api/create."""
    say(f"creating {recipe['model']}")
    (store / "models/blobs").mkdir(parents=True)
    blobs = {}
    for name, path in files.items():
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        shutil.copy(path, store / f"models/blobs/sha256-{digest}")
        blobs[name] = f"sha256:{digest}"
    # A GGUF file needs no conversion, and Ollama writes its path into the model, so that stays relative.
    is_converted = all(name.endswith(".gguf") for name in files)
    with serve_store(builder, store, {}) if is_converted else _serve_to_build(builder, store) as server:
        status, answer = server.ask(
            "POST", "/api/create", json.dumps({**recipe, "files": blobs, "stream": False})
        )
    if status != 200:
        raise LabError(f"cannot create {recipe['model']}: {answer.decode(errors='replace')}")
    _drop_unused_blobs(store)


def _drop_unused_blobs(store: Path) -> None:
    """Conversion leaves copies of the download and of the unquantized weights: about 2 GB."""
    manifests = "".join(path.read_text() for path in store.glob("models/manifests/*/*/*/*"))
    for blob in (store / "models/blobs").iterdir():
        if blob.name.replace("-", ":") not in manifests:
            blob.unlink()


def _weights_blob(store: Path, name: str) -> Path:
    (manifest,) = store.glob(f"models/manifests/*/*/{name}/latest")
    layers = json.loads(manifest.read_text())["layers"]
    digest: str = next(layer["digest"] for layer in layers if layer["mediaType"].endswith(".model"))
    return store / "models/blobs" / digest.replace(":", "-")
