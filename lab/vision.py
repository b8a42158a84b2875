"""Build the lab's vision model, with llama.cpp's converter and the user's torch."""

import json
import os
import shutil
from pathlib import Path

from lab import LabError, cache, download, models, processes, programs, say

MODEL = "smolvlm"
WEIGHTS_FILE, PROJECTOR_FILE = f"{MODEL}.gguf", "mmproj.gguf"
# An image is scaled to this and cut into tiles of 512 pixels, each of which takes seconds on a CPU.
_LONGEST_EDGE = 512
_END = "<end_of_utterance>"
_ROLE = '{{ if eq .Role "user" }}User{{ else if eq .Role "assistant" }}Assistant{{ else }}System{{ end }}'
_TEMPLATE = "<|im_start|>{{ range .Messages }}" + _ROLE + ": {{ .Content }}" + _END + "\n{{ end }}Assistant:"


def gguf_folder() -> Path:
    def fill(draft: Path) -> None:
        converter = Path(os.environ.get("ADAPTER_LAB_LLAMA_CPP", ""), "convert_hf_to_gguf.py")
        if not converter.is_file():
            raise LabError(f"to convert {MODEL}, set ADAPTER_LAB_LLAMA_CPP to a folder of llama.cpp's source")
        python, source = programs.users_python("torch"), draft / MODEL
        shutil.copytree(download.fetch(download.SMOLVLM_256M), source)
        settings = source / "preprocessor_config.json"
        settings.write_text(
            json.dumps(json.loads(settings.read_text()) | {"size": {"longest_edge": _LONGEST_EDGE}})
        )
        # A CPU build runs the projector several times faster in f32 than in f16.
        for name, flags in ((WEIGHTS_FILE, ["q8_0"]), (PROJECTOR_FILE, ["f32", "--mmproj"])):
            say(f"converting {name}")
            command = [
                python,
                str(converter),
                str(source),
                "--outfile",
                str(draft / name),
                "--outtype",
                *flags,
            ]
            processes.run_step(f"convert {name}", command)
        shutil.rmtree(source)

    return cache.folder(models.entry("vision", download.SMOLVLM_256M, _LONGEST_EDGE), fill)


def ollama_store(builder: programs.Program) -> Path:
    folder = gguf_folder()
    files = {name: folder / name for name in (WEIGHTS_FILE, PROJECTOR_FILE)}
    recipe = {"model": MODEL, "template": _TEMPLATE, "parameters": {"stop": [_END], "num_thread": 1}}
    return cache.folder(
        models.entry("vision-store", builder.build, folder.name, recipe),
        lambda draft: models.create_from_files(builder, draft, files, **recipe),
    )
