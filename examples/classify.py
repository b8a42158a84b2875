"""Classify reviews, and say how sure the model was of each.

python3 examples/classify.py "I love it." "It broke in a day."

The confidence is the probability that the model gave to the label's first token. It is the model's own, and
is not calibrated, so choose the threshold on reviews whose labels you know.
"""

import math
import os
import sys

from adapters import Adapter, AdapterError, ChatRequest, from_env

LABELS = ("positive", "negative")  # each must begin differently
THRESHOLD = 0.6
LESSON = [
    ("system", "Say whether the review is positive or negative. Answer in one word."),
    ("user", "Wonderful, I love it."),
    ("assistant", "positive"),
    ("user", "Terrible, I hate it."),
    ("assistant", "negative"),
    ("user", "It was awful and broke at once."),
    ("assistant", "negative"),
    ("user", "It is great and works well."),
    ("assistant", "positive"),
]


def classify(adapter: Adapter, review: str) -> tuple[str, float]:
    request = ChatRequest([*LESSON, ("user", review)], max_tokens=1, logprobs=20)
    logprobs = adapter.complete(os.environ["ADAPTER_MODEL"], request).logprobs
    assert logprobs  # a server that gives none for a text is an AdapterError
    shares = dict.fromkeys(LABELS, 0.0)
    for token, logprob in logprobs[0].alternatives:
        word = token.strip().lower()  # "Positive", " positive" and "pos" all begin one label
        for label in LABELS:
            if len(word) > 2 and label.startswith(word):
                shares[label] += math.exp(logprob)
    # The shares are not scaled to add up to 1, or a model that meant to say neither would look sure.
    return max(shares.items(), key=lambda share: share[1])


if __name__ == "__main__":
    if len(sys.argv) < 2 or "ADAPTER_MODEL" not in os.environ:
        sys.exit(__doc__)
    try:
        with from_env() as adapter:
            for review in sys.argv[1:]:
                label, confidence = classify(adapter, review)
                print(f"{label if confidence >= THRESHOLD else 'unsure':<8} {confidence:.2f} {review}")
    except (AdapterError, ValueError) as error:
        sys.exit(str(error))
