"""`adapters probe` on the lab's real Ollama, for one model and for ten."""

from itertools import islice, product

from bench.clients import NATIVE
from bench.live import SMALL_MODEL
from bench.processes import CLI, Finished, run_python
from bench.rounds import Options
from bench.scaling import GROWTH, Growth
from lab import servers


def measure(options: Options) -> Growth:
    # Ollama ignores case, so these are ten models to the command and no further load to the server.
    spellings = product(*(dict.fromkeys((letter, letter.upper())) for letter in SMALL_MODEL))
    models = ["--model=" + "".join(letters) for letters in islice(spellings, GROWTH)]
    few = ["--probe=max_tokens"]
    with servers.ollama() as server:

        def probe(*chosen: str) -> Finished:
            return run_python([*CLI, "probe", "--api", NATIVE, "--base-url", server.url, *chosen], server.url)

        probe(models[0], *few)  # loads the model
        sizes = [probe(*models[:count], *(few if options.quick else ())) for count in (1, GROWTH)]
    row = "One probe" if options.quick else "Every probe"
    return {
        f"{row} on one model, CLI": {NATIVE: [finished.cpu for finished in sizes]},
        f"{row} on one model, CLI, wall time": {NATIVE: [finished.seconds for finished in sizes]},
    }
