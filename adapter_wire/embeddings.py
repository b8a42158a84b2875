"""Embedding texts, from top to bottom: look up, refuse, send each batch once, and check the vectors."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence

from .call import Errand
from .checks import is_blank
from .driver import Plan
from .faults import Fault
from .features import Feature, ModelInfo, refused
from .json_text import dump_json
from .observers import Operation
from .proof import cut_count
from .server_errors import read_error
from .servers.cache import ServerCache
from .servers.identify import backend_of
from .transport import HttpResponse
from .vectors import Batch, read_batch

# OpenAI takes 300,000 tokens in a request, and a token is at least one byte.
_BATCH_BYTES = 250_000


def checked_texts(given: object) -> list[str]:
    """One text or any number. A server would drop a blank one, or give it a vector that means nothing."""
    if isinstance(given, str):
        given = [given]
    if not isinstance(given, Iterable) or isinstance(given, bytes | dict | set | frozenset):
        raise ValueError(f"texts: expected a string or a list of them, not {type(given).__name__}")
    texts = list(given)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(f"texts[{index}]: expected a string, not {type(text).__name__}")
        if is_blank(text):
            raise ValueError(f"texts[{index}]: the text is blank")
        try:
            _size(text)
        except UnicodeEncodeError as error:
            raise ValueError(f"texts[{index}]: character {error.start} is not valid Unicode") from None
    return texts


class Embed(Errand):
    def __init__(
        self,
        api: str,
        server: ServerCache,
        model: str,
        texts: Sequence[str],
        dimensions: int | None,
        allow_truncation: bool,
        batch_size: int,
    ) -> None:
        super().__init__(api, server, "", model)
        self._texts = texts
        self._dimensions = dimensions
        self._allow_truncation = allow_truncation
        self._batch_size = batch_size
        self._refuses_long_texts = False
        self._window: int | None = None
        self.vectors: list[array[float]] = []

    def operation(self) -> Operation:
        return Operation("embed", self.api, self.model, self.server.site.address)

    def run(self) -> Plan[None]:
        """Fill `vectors`, `reply` and `unchecked`, or raise."""
        profile, info = (cached := (yield from self.look_up())).profile, cached.info
        offer = profile.offer(self.api, (), self.model, info)
        for feature in (Feature.EMBED, Feature.DIMENSIONS) if self._dimensions else (Feature.EMBED,):
            if why := offer.refusal(feature):
                raise refused(feature.field, why)
        self._refuses_long_texts = bool(profile.obeys and info.exists and not info.remote)
        counts = []
        marks = profile.uncounted_marks if self._refuses_long_texts and not self._allow_truncation else 0
        for texts in _batches(self._texts, 1 if marks else self._batch_size):  # a batch has only one count
            try:
                batch = self._read((yield from self._send(texts)), texts)
                if marks:
                    yield from self._check_room(batch.input_tokens, marks, info)
            except Fault as fault:
                if fault.reason == "context_overflow":
                    fault.advice = "split the text" + ", or pass allow_truncation=True" * bool(
                        profile.cuts_prompts
                    )
                    yield from self._name_long_text(fault, texts)
                raise
            self._keep(batch)
            counts.append(batch.input_tokens or 0)
        if len(counts) > 1 and info.digest and (yield from self.look_up()).info.digest != info.digest:
            raise Fault(
                "model_not_found",
                f"{self.model} was replaced while it embedded these texts",
                advice="embed them again",
            )
        self.reply.set_counts(input=sum(counts) if all(counts) else None)
        is_whole = self._refuses_long_texts and not self._allow_truncation
        self.unchecked = (*(() if info.exists else ("model",)), *(() if is_whole else ("context_overflow",)))

    def _send(self, texts: Sequence[str], subject: str = "") -> Plan[HttpResponse]:
        site = self.server.site
        path, body = backend_of(self.profile).embedding_request(
            self.api, self.model, texts, self._allow_truncation
        )
        if self._dimensions:
            body["dimensions"] = self._dimensions
        self.path = site.path_of(path)
        if subject:
            return (yield site.request(self.path, body, subject, "check"))
        self.sent = site.call(self.api, self.path, dump_json(body).encode())
        return (yield self.sent)

    def _read(self, response: HttpResponse, texts: Sequence[str]) -> Batch:
        if response.status != 200:
            fault = read_error(response.status, response.body, response.headers)
            backend_of(self.profile).reword(fault, self.profile, self.api, self.model)
            raise fault
        batch = read_batch(response.body, len(texts))
        if (
            batch.input_tokens
            and not (self._allow_truncation or self._refuses_long_texts)
            and (cut := cut_count(batch.input_tokens, texts))
        ):
            cut.status = 200
            raise cut
        return batch

    def _check_room(self, counted: int | None, marks: int, info: ModelInfo) -> Plan[None]:
        """Raise if a text passed the server's own test, but does not fit with the marks around it."""
        if self._window is None:
            window = yield from backend_of(self.profile).window(self.server.site, self.model, info)
            self._window = min(window, info.trained_context or window) if window else 0
        if not (counted and self._window):
            self._refuses_long_texts = False
        elif counted + marks > self._window:
            message = f"it has {counted + marks} tokens, so the server cut it to {self._window}"
            raise Fault("context_overflow", message, status=200, context_tokens=self._window)

    def _keep(self, batch: Batch) -> None:
        width = self._dimensions or len((self.vectors or batch.vectors)[0])
        for vector in batch.vectors:
            if len(vector) == width:
                continue
            if self._dimensions:
                message = f"dimensions: {self._dimensions} were asked for, and the server gave {len(vector)}"
                raise Fault("unsupported", message, status=200, feature="dimensions")
            raise Fault("malformed", f"one vector has {width} numbers and another {len(vector)}", status=200)
        self.vectors += batch.vectors
        self.reply.set_model(batch.model)
        self.check_model()

    def _name_long_text(self, fault: Fault, texts: Sequence[str]) -> Plan[None]:
        """No server says which text of a batch was too long, so they are tried alone, the longest first."""
        for at in sorted(range(len(texts)), key=lambda at: -_size(texts[at])):
            alone = texts[at : at + 1]
            try:
                if len(texts) > 1:
                    self._read((yield from self._send(alone, "length check")), alone)
                    continue
            except Fault as other:
                if other.reason != "context_overflow":
                    return
            fault.index = len(self.vectors) + at
            fault.message = f"texts[{fault.index}] does not fit in the model's context: {fault.message}"
            if self.cached and not fault.context_tokens:
                fault.context_tokens = (
                    self.cached.info.configured_window() or self.cached.info.trained_context
                )
            return


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def _batches(texts: Sequence[str], most: int) -> Iterator[Sequence[str]]:
    start = size = 0
    for at, text in enumerate(texts):
        size += _size(text)
        if at > start and (at - start == most or size > _BATCH_BYTES):
            yield texts[start:at]
            start, size = at, _size(text)
    if texts:
        yield texts[start:]
