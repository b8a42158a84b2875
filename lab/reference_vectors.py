"""Write the vectors that transformers gives for the lab's embedding model, for the live tests to compare.

It needs torch and transformers, which nothing else here does.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from lab import download  # noqa: E402

OUT = ROOT / "tests/support/minilm_reference.json"
PLACES = ("harbour", "orchard", "library", "foundry", "meadow", "station", "quarry", "bakery")
TEXTS = (
    "A cat sleeps on the warm windowsill.",
    "Invoices are due within 30 days; late payments cost 2% a month.",
    # Past the 256 tokens at which sentence-transformers cuts, with an end that differs from its start.
    " ".join(
        f"On day {day} we walked to the {PLACES[day % 8]} and wrote down the weather." for day in range(20)
    )
    + " The volcano erupted at midnight, and lava buried the village." * 10,
    "Crème brûlée at a naïve café in Zürich, señor.",
)


def main() -> None:
    transformers = import_module("transformers")
    folder = download.fetch(download.MINILM)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder)
    rows, counts = [], []
    for text in TEXTS:  # one at a time, so that there is no padding to mask
        tokens = tokenizer(text, return_tensors="pt", truncation=False)
        mean = model(**tokens).last_hidden_state[0].mean(dim=0)
        rows.append([round(number, 4) for number in (mean / mean.norm()).tolist()])
        counts.append(len(tokens["input_ids"][0]))
    source = (
        f"{download.MINILM.repository} at {download.MINILM.revision}, "
        f"transformers {transformers.__version__}, mean pooling, length 1; by lab/reference_vectors.py"
    )
    reference = {"source": source, "texts": TEXTS, "tokens": counts, "vectors": rows}
    OUT.write_text(json.dumps(reference, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
