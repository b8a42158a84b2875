"""`adapters count`: the exact size of the prompt that `ask` would send."""

from __future__ import annotations

import json
import os
import sys
from argparse import ArgumentParser, Namespace

from adapter_wire.redaction import one_line
from adapters import TokenCount, from_env

from .ask import add_request_options, question_of, request_of, turns_of
from .history import History
from .options import add_server_options, choose_model, settings_of


def add_arguments(parser: ArgumentParser) -> None:
    add_request_options(parser, "count the conversation in this JSON file too")
    add_server_options(parser)
    parser.add_argument("--json", action="store_true", help="print one line of JSON (default if piped)")


def run(arguments: Namespace) -> int:
    if arguments.history and not os.path.exists(arguments.history):
        raise ValueError(f"there is no {arguments.history} to count")
    question = question_of(arguments)
    history = History(arguments.history) if arguments.history else None
    turns = history.leading_to(question, arguments.system) if history else turns_of(question, arguments)
    request = request_of(arguments, turns)
    with from_env(arguments.api, **settings_of(arguments)) as adapter:
        model = arguments.model or choose_model(adapter)
        size = adapter.count_tokens(model, request)
    as_text = sys.stdout.isatty() and not arguments.json
    print(one_line(f"{model}: {_sentence(size)}") if as_text else json.dumps(size._asdict()))
    return 0


def _sentence(size: TokenCount) -> str:
    prompt = "the prompt" if size.input_tokens is None else f"a prompt of {size.input_tokens:,} tokens"
    context = f"the context of {size.context_tokens:,}" if size.context_tokens else "the context"
    if size.fits is None:
        return f"{prompt}; the server does not give its context"
    return f"{prompt} {'fits' if size.fits else 'does not fit'} in {context}"
