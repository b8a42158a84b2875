"""Shapes that "compatible" servers have been reported to send. All bytes are scripted, over real sockets."""

import gzip
import os
import time
import zlib
from unittest import mock

from adapters import (
    ADAPTERS,
    ChatRequest,
    Dialect,
    Message,
    Profile,
    Tool,
    ToolCall,
    __version__,
)
from adapters import AnthropicCompatibleAdapter as Anthropic
from adapters import OllamaChatAdapter as Ollama
from adapters import OpenAICompatibleAdapter as OpenAI
from tests.support.loopback import (
    CHUNKED,
    STREAM_WAYS,
    WAYS,
    WHOLE_WAYS,
    LoopbackCase,
    as_bytes,
    chunk,
    chunked,
    http,
    outcome,
    scripted_chat,
    scripted_events,
    scripted_whole,
    sse,
)

DONE = b"[DONE]"
DEPTH = Tool("depth", "A river's depth.", {"type": "object", "properties": {"river": {"type": "string"}}})
TIDE = Tool("tide", "The tide now.", {"type": "object"})
WITH_TOOLS = ChatRequest("How deep is it?", tools=[DEPTH, TIDE])


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def completion(finish="stop", **fields):
    return {"choices": [{"message": fields, "finish_reason": finish}]}


def piece(name=None, arguments=None, **labels):
    return delta(tool_calls=[{**labels, "function": {"name": name, "arguments": arguments}}])


def text_block(text):
    return {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}


def message_delta(reason, **usage):
    return {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}


def byte_by_byte(data):
    return [data[at : at + 1] for at in range(len(data))]


def river(name):
    return ToolCall("", "depth", {"river": name})


class TrafficCase(LoopbackCase):
    def streamed(self, format, pieces, **options):
        return self.ending(format, chunked(pieces), STREAM_WAYS, **options)

    def events(self, *events, format=OpenAI, **options):
        return self.streamed(format, sse(*events), **options)

    def whole(self, document, format=OpenAI, **options):
        return self.ending(format, http(document), WHOLE_WAYS, **options)


class SettingsAndTransport(TrafficCase):
    def test_a_listen_address_in_ollama_host_is_dialled_as_loopback(self):
        server = self.serve(scripted_chat("Tagus"))
        with mock.patch.dict(os.environ, OLLAMA_HOST=f"0.0.0.0:{server.port}"):
            adapter = self.connect(Ollama, None)
        self.assertEqual(adapter.url, f"{server.url}/api/chat")
        self.assertEqual(outcome(self.agreed(adapter)), "Tagus")

    def test_proxy_variables_neither_divert_nor_break_a_local_call(self):
        proxy = self.serve(scripted_chat("the proxy"))
        for url in (proxy.url, f"socks5h://127.0.0.1:{proxy.port}"):
            with self.subTest(url), mock.patch.dict(os.environ, http_proxy=url, ALL_PROXY=url, no_proxy=""):
                self.assertEqual(outcome(self.ending(Ollama, scripted_chat("Tagus"))), "Tagus")
        self.assertEqual(proxy.connections, 0)

    def test_each_spelling_of_a_base_reaches_the_same_path(self):
        server = self.serve(scripted_chat("Tagus"))
        for format in ADAPTERS.values():
            for tail in ("", "/v1/", "/api", format.path):
                with self.subTest(format.name, tail=tail):
                    self.agreed(self.connect(format, f"{server.url}/gate{tail}"), WHOLE_WAYS)
                    self.assertEqual(server.requests[-1].path, "/gate" + format.path)

    def test_a_bare_404_is_a_wrong_path_and_shows_the_url(self):
        adapter = self.connect(OpenAI, self.serve(http(b"404 page not found", 404)).url + "/models")
        self.assert_fails(self.agreed(adapter), "http/wrong_path", adapter.url)

    def test_an_error_document_in_a_200_raises_its_message(self):
        for format in ADAPTERS.values():
            with self.subTest(format.name):
                error = self.ending(format, http({"error": "Unexpected endpoint or method."}))
                self.assert_fails(error, "protocol/wrong_path", "Unexpected endpoint")
                self.assertEqual(error.status, 200)

    def test_a_stream_with_no_events_is_not_a_success(self):
        for format in ADAPTERS.values():
            with self.subTest(format.name):
                self.assert_fails(self.streamed(format, []), "protocol/incomplete")

    def test_a_web_page_in_place_of_a_reply_is_shown(self):
        for format in ADAPTERS.values():
            with self.subTest(format.name):
                error = self.ending(format, http(b"<html>Sign in to the guest network\n</html>\n"))
                self.assert_fails(error, "protocol/malformed")
                self.assertIn("guest network", error.raw)

    def test_a_whole_reply_in_place_of_events_is_used(self):
        for format in ADAPTERS.values():
            body = b"\xef\xbb\xbf" + as_bytes(scripted_whole(format.path, "Tagus"))
            with self.subTest(format.name):
                self.assertEqual(outcome(self.streamed(format, [body[:1], body[1:]])), "Tagus")

    def test_requests_name_the_library_and_ask_for_no_compression(self):
        server = self.serve(scripted_chat("Tagus"))
        self.agreed(self.connect(OpenAI, server.url, server="auto"))
        sent = {(each.headers["user-agent"], each.headers["accept-encoding"]) for each in server.requests}
        self.assertEqual(sent, {(f"model-adapters/{__version__}", "identity")})

    def test_compression_that_was_not_asked_for_is_inflated(self):
        whole = as_bytes(scripted_whole(OpenAI.path, "Tagus"))
        for coding, body in (("gzip", gzip.compress(whole)), ("Deflate", zlib.compress(whole))):
            with self.subTest(coding):
                self.assertEqual(
                    self.ending(OpenAI, http(body, 200, f"Content-Encoding: {coding}")).text, "Tagus"
                )
        members = b"".join(map(gzip.compress, scripted_events(OpenAI.path, "Ta", "gus")))
        script = http(members, 200, "Content-Encoding: gzip")
        self.assertEqual(outcome(self.ending(OpenAI, script, STREAM_WAYS)), "Tagus")

    def test_a_compressed_error_keeps_its_message(self):
        script = http(
            gzip.compress(b'{"error": "slow down"}'), 429, "Content-Encoding: gzip", "Retry-After: 7"
        )
        error = self.ending(OpenAI, script)
        self.assert_fails(error, "http/rate_limited", "slow down")
        self.assertEqual(error.retry_after, 7)

    def test_broken_compression_is_an_error(self):
        packed = gzip.compress(as_bytes(scripted_whole(OpenAI.path, "Tagus")))
        for body, coding, expected in (
            (packed[:-6], "gzip", "connection/cut"),
            (b"plain text", "gzip", "protocol/malformed"),
            (packed, "br", "protocol/malformed"),
        ):
            with self.subTest(expected, coding=coding):
                self.assert_fails(
                    self.ending(OpenAI, http(body, 200, f"Content-Encoding: {coding}")), expected
                )

    def test_whitespace_ahead_of_a_reply_is_accepted(self):
        for format in ADAPTERS.values():
            with self.subTest(format.name):
                whole = chunked([b" ", b"\n", b" ", as_bytes(scripted_whole(format.path, "Tagus"))])
                self.assertEqual(outcome(self.ending(format, whole)), "Tagus")
                events = [b" ", b" ", *scripted_events(format.path, "Ta", "gus")]
                self.assertEqual(outcome(self.streamed(format, events)), "Tagus")

    def test_whitespace_alone_is_an_error(self):
        self.assert_fails(self.whole(b" \n "), "protocol/malformed")

    def test_trickled_whitespace_does_not_put_off_the_deadline(self):
        def trickle(request):
            yield CHUNKED
            for _ in range(1000):
                yield chunk(b" ")
                time.sleep(0.005)
            yield chunk(as_bytes(scripted_whole(request.path, "too late")))

        for way in WHOLE_WAYS:
            self.assert_fails(self.ending(OpenAI, trickle, [way], timeout=0.05), "timeout/timeout")


class Framing(TrafficCase):
    def test_the_space_after_data_is_optional(self):
        for format in (OpenAI, Anthropic):
            events = [each.replace(b"data: ", b"data:") for each in scripted_events(format.path, "Ta", "gus")]
            self.assertEqual(outcome(self.streamed(format, events)), "Tagus")

    def test_every_line_end_is_accepted_also_across_reads(self):
        for format in ADAPTERS.values():
            for end in (b"\r\n", b"\r"):
                body = b"".join(scripted_events(format.path, "Ta", "gus")).replace(b"\n", end)
                with self.subTest(format.name, end=end):
                    self.assertEqual(outcome(self.streamed(format, [body])), "Tagus")
                    self.assertEqual(outcome(self.streamed(format, byte_by_byte(body))), "Tagus")

    def test_blocks_without_data_are_skipped(self):
        first, *rest = scripted_events(OpenAI.path, "Ta", "gus")
        idle = b"retry: 900\n\nid: 4\n\ndata:\n\n: busy\n\nevent: ping\ndata: 12:00\n\nnews: {}\n\n"
        self.assertEqual(outcome(self.streamed(OpenAI, [idle, first, idle, *rest])), "Tagus")

    def test_data_over_several_lines_is_one_event(self):
        event = b'data: {"choices": [{"delta":\ndata: {"content": "Tagus"}}]}\n\n'
        self.assertEqual(outcome(self.streamed(OpenAI, [event, *sse(delta("stop"))])), "Tagus")

    def test_data_that_is_not_json_is_an_error(self):
        error = self.events(delta(content="Ta"), b"one moment", delta("stop"), DONE)
        self.assert_fails(error, "protocol/malformed")
        self.assertEqual((error.partial.text, error.raw), ("Ta", "one moment"))

    def test_unicode_line_separators_are_text(self):
        text = "Tejo\u2028Tajo\x85\u2029 \N{WATER WAVE}"
        for format in ADAPTERS.values():
            body = b"".join(scripted_events(format.path, text))
            self.assertEqual(outcome(self.streamed(format, byte_by_byte(body))), text)

    def test_a_surrogate_pair_split_between_events_is_one_character(self):
        halves = [b'{"choices": [{"delta": {"content": "%s"}}]}' % h for h in (rb"a\ud83c", rb"\udf0ab")]
        self.assertEqual(outcome(self.events(*halves, delta("stop"))), "a\N{WATER WAVE}b")
        self.assert_fails(self.events(halves[0], delta("stop")), "protocol/incomplete")
        self.assert_fails(self.events(halves[1], delta("stop")), "protocol/malformed")

    def test_events_without_content_erase_nothing(self):
        result = self.events(
            {"id": "", "model": "", "choices": []},
            {"model": "wide-1", **delta(content="Tagus")},
            delta("length"),
            {"model": "", "choices": [{"finish_reason": None, "content_filter_results": {}}]},
            {"model": None, "choices": [], "usage": {"prompt_tokens": 4, "completion_tokens": 2}},
            DONE,
        )
        self.assertEqual((result.text, result.finish, result.model), ("Tagus", "length", "wide-1"))


class Endings(TrafficCase):
    def test_a_clean_end_without_a_finish_is_incomplete(self):
        for format in ADAPTERS.values():
            with self.subTest(format.name):
                error = self.streamed(format, scripted_events(format.path, "Ta", "g")[:-1])
                self.assert_fails(error, "protocol/incomplete")
                self.assertEqual((error.status, error.partial.text), (200, "Tag"))

    def test_a_finish_alone_ends_a_stream(self):
        self.assertEqual(self.events(delta("stop", content="Tagus")).finish, "stop")
        self.assertEqual(
            self.events(text_block("Tagus"), message_delta("end_turn"), format=Anthropic).finish, "stop"
        )

    def test_an_end_marker_alone_gives_an_unknown_finish(self):
        self.assertEqual(self.events(delta(content="Tagus"), DONE).finish, "unknown")
        self.assertEqual(
            self.whole({"message": {"content": "Tagus"}, "done": True}, Ollama).finish, "unknown"
        )

    def test_a_tool_call_needs_the_end_marker_but_no_finish(self):
        call = piece("depth", '{"river": "Po"}', index=0, id="a")
        self.assertEqual(self.events(call, DONE, request=WITH_TOOLS).tool_calls, (river("Po"),))
        self.assert_fails(self.events(call, request=WITH_TOOLS), "protocol/incomplete")

    def test_synonyms_map_and_an_empty_finish_means_not_yet(self):
        for word, finish in (("eos", "stop"), ("eos_token", "stop"), ("MAX_TOKENS", "length")):
            result = self.events(delta("", content="Ta"), delta(word, content="gus"))
            self.assertEqual(
                (result.text, result.finish, result.evidence.raw_finish), ("Tagus", finish, word)
            )

    def test_any_other_finish_is_an_error_that_keeps_the_word(self):
        error = self.events(delta("evicted", content="Ta"), DONE)
        self.assert_fails(error, "protocol/malformed", "evicted")
        self.assertEqual(error.partial.text, "Ta")

    def test_ollamas_length_is_reported(self):
        document = {"message": {"content": "Ta"}, "done": True, "done_reason": "length"}
        self.assertEqual(self.ending(Ollama, http(document)).finish, "length")

    def test_a_gateways_closing_stop_hides_neither_a_limit_nor_a_filter(self):
        self.assertEqual(self.events(delta("length", content="Ta"), delta("stop"), DONE).finish, "length")
        for first in (delta("content_filter", content="Ta"), delta(refusal="No.")):
            self.assert_fails(self.events(first, delta("stop"), DONE), "protocol/filtered")
        self.assert_fails(
            self.events(delta("stop", content="Ta"), delta("content_filter")), "protocol/filtered"
        )


class Errors(TrafficCase):
    def test_an_error_beside_or_instead_of_choices_comes_first(self):
        failure = {"message": "upstream gave up", "code": 502}
        for document in (
            {"error": failure},
            {"error": failure, **completion(content="Ta")},
            {"choices": [{"message": {"content": "Ta"}, "finish_reason": "error", "error": failure}]},
        ):
            self.assert_fails(self.whole(document), "protocol/unavailable", "upstream gave up")
        self.assert_fails(self.whole(completion("error", content="Ta")), "protocol/server_error")

    def test_an_empty_error_field_is_no_error(self):
        for empty in (None, "", {}, {"message": "", "code": 0}):
            self.assertEqual(outcome(self.whole({"error": empty, **completion(content="Tagus")})), "Tagus")

    def test_an_overload_in_a_stream_has_the_reason_of_a_529(self):
        overload = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
        error = self.streamed(Anthropic, [*sse(text_block("Ta")), b"event: error\n", *sse(overload)])
        self.assert_fails(error, "protocol/unavailable", "Overloaded")
        self.assertEqual((error.status, error.partial.text, error.retryable), (200, "Ta", True))
        self.assert_fails(self.ending(Anthropic, http(overload, 529)), "http/unavailable")

    def test_an_end_marker_does_not_hide_an_error_however_that_is_framed(self):
        for failure in (
            b'data: {"error": {"message": "runner died"}}\n\n',
            b'{"error": {"message": "runner died"}}\n',
            b'error: {"message": "runner died"}\n\n',
            b"event: error\ndata: runner died\n\n",
            b"event: error\n\n",
            b'data: {"choices": [{"delta": {}, "error": {"message": "runner died"}}]}\n\n',
        ):
            with self.subTest(failure):
                error = self.streamed(
                    OpenAI, [*sse({"model": "m", **delta(content="Ta")}), failure, *sse(DONE)]
                )
                self.assert_fails(error, "protocol/server_error", "runner died" if b"died" in failure else "")
                self.assertEqual(error.partial.text, "Ta")

    def test_each_envelope_keeps_the_servers_explanation(self):
        for body in (
            [{"error": {"code": 400, "message": "no such region"}}],
            {"object": "error", "message": {"detail": [{"loc": ["body"], "msg": "no such region"}]}},
            {"detail": "no such region"},
            {"fault": "no such region"},
            b"<h1>no such region</h1>" + b"x" * 100_000,
        ):
            error = self.ending(OpenAI, http(body, 400))
            self.assert_fails(error, "http/invalid_request", "no such region")
            self.assertLess(len(str(error)) + len(error.raw), 5000)


class ToolCalls(TrafficCase):
    def calls(self, *events, request=WITH_TOOLS):
        return self.events(*events, delta("tool_calls"), DONE, request=request)

    def test_pieces_without_an_index_continue_the_open_call(self):
        result = self.calls(piece("depth", '{"riv', id="a"), piece("", 'er": ', id=""), piece(None, '"Po"}'))
        self.assertEqual(result.tool_calls, (river("Po"),))

    def test_pieces_without_an_index_are_matched_by_id(self):
        starts = [piece("depth", '{"river": ', id=call_id) for call_id in "ab"]
        result = self.calls(*starts, piece(None, '"Po"}', id="a"), piece(None, '"Don"}', id="b"))
        self.assertEqual(result.tool_calls, (river("Po"), river("Don")))

    def test_a_piece_that_fits_several_calls_is_an_error(self):
        for first, second in (("a", "b"), ("", "")):
            starts = [piece("depth", "", id=first, index=0), piece("tide", "", id=second, index=1)]
            self.assert_fails(
                self.calls(*starts, piece(None, '{"river": "Po"}')), "protocol/malformed", "which"
            )

    def test_a_new_id_at_the_same_index_begins_a_call(self):
        result = self.calls(
            piece("depth", '{"river": "Po"}', index=0, id="a"),
            piece("depth", '{"river"', index=0, id="b"),
            piece(None, ': "Don"}', index=0),
        )
        self.assertEqual(result.tool_calls, (river("Po"), river("Don")))

    def test_a_repeated_name_and_id_are_not_doubled(self):
        result = self.calls(*(piece("depth", part, index=0, id="a") for part in ('{"river"', ': "Po"', "}")))
        self.assertEqual((result.tool_calls, result.tool_calls[0].id), ((river("Po"),), "a"))

    def test_an_index_is_a_key_and_not_a_position(self):
        result = self.calls(piece("depth", '{"river":', index=3, id="a"), piece(None, '"Po"}', index=3))
        self.assertEqual(result.tool_calls, (river("Po"),))

    def test_missing_ids_are_made_up_alike_each_time_and_are_new_to_the_conversation(self):
        events = [piece("tide", "{}", index=index, id="") for index in (0, 1)]
        first = self.calls(*events)
        self.assertEqual([c.id for c in first.tool_calls], [c.id for c in self.calls(*events).tool_calls])
        history = [("user", "Tide?"), first.message, *(call.reply("low") for call in first.tool_calls)]
        second = self.calls(*events, request=ChatRequest(history, tools=[TIDE]))
        self.assertEqual(len({call.id for call in first.tool_calls + second.tool_calls} - {""}), 4)

    def test_empty_arguments_are_an_empty_object(self):
        expected = (ToolCall("", "tide", {}),)
        self.assertEqual(self.calls(piece("tide", "", index=0, id="a")).tool_calls, expected)
        block = {"type": "tool_use", "id": "a", "name": "tide", "input": {}}
        result = self.events(
            {"type": "content_block_start", "index": 1, "content_block": block},
            {
                "type": "content_block_delta",
                "index": 1,
                "delta": {"type": "input_json_delta", "partial_json": ""},
            },
            message_delta("tool_use"),
            format=Anthropic,
            request=WITH_TOOLS,
        )
        self.assertEqual(result.tool_calls, expected)

    def test_broken_or_cut_arguments_are_never_an_empty_object(self):
        for arguments in ('{"at": ', "[]", '{"at": NaN}', '{"at": 1e999}'):
            error = self.calls(piece("tide", arguments, index=0, id="a"))
            self.assert_fails(error, "protocol/invalid_output")
            self.assertEqual(list(error.problems), ["a"])
        cut = self.events(piece("tide", "", index=0, id="a"), delta("length"), DONE, request=WITH_TOOLS)
        self.assert_fails(cut, "protocol/incomplete")

    def test_calls_under_a_stop_finish_are_found_and_their_state_goes_back(self):
        signed = {
            "id": "a",
            "function": {"name": "tide", "arguments": "{}"},
            "extra_content": {"sig": "c2ln"},
        }
        server = self.serve(http(completion("stop", tool_calls=[signed], reasoning_content="Look it up.")))
        adapter = self.connect(OpenAI, server.url)
        result = self.agreed(adapter, request=WITH_TOOLS)
        self.assertEqual(result.finish, "tool")
        stored = Message.from_dict(result.message.to_dict())
        again = ChatRequest([("user", "Tide?"), stored, result.tool_calls[0].reply("low")], tools=[TIDE])
        self.agreed(adapter, request=again)
        turn = server.requests[-1].json["messages"][1]
        self.assertEqual(turn["tool_calls"][0]["extra_content"], {"sig": "c2ln"})
        self.assertEqual(turn["reasoning_content"], "Look it up.")
        self.assertNotIn("c2ln", str(Anthropic("127.0.0.1:1").body("scripted", again)))


class ContentAndUsage(TrafficCase):
    def test_reasoning_is_read_under_either_name_once_and_goes_back_under_it(self):
        for names in (["reasoning"], ["reasoning_content"], ["reasoning_content", "reasoning"]):
            result = self.events(delta(**dict.fromkeys(names, "Iberia.")), delta("stop", content="Tagus"))
            self.assertEqual((result.thinking, result.text), ("Iberia.", "Tagus"))
            request = ChatRequest([("user", "River?"), result.message, ("user", "Another?")])
            turn = OpenAI("127.0.0.1:1").body("scripted", request)["messages"][1]
            self.assertEqual(turn, {"role": "assistant", "content": "Tagus", names[0]: "Iberia."})

    def test_think_tags_in_the_text_are_left_alone(self):
        result = self.ending(OpenAI, scripted_chat("Iberia.</think>", "\n\nTagus "))
        self.assertEqual((result.text, result.thinking), ("Iberia.</think>\n\nTagus ", ""))

    def test_typed_parts_are_joined_and_thinking_is_kept_apart(self):
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Iberia."}]}
        parts = [thinking, {"type": "text", "text": "Ta"}, {"type": "text", "text": "gus"}]
        for result in (self.whole(completion(content=parts)), self.events(delta("stop", content=parts))):
            self.assertEqual((result.text, result.thinking), ("Tagus", "Iberia."))

    def test_a_part_of_unknown_type_is_reported(self):
        self.assert_fails(self.whole(completion(content=[{"type": "chart"}])), "protocol/malformed", "chart")

    def test_repeated_usage_is_not_added_up(self):
        events = [
            delta(content="a") | {"usage": {"prompt_tokens": 9, "completion_tokens": n}} for n in (1, 2, 3)
        ]
        result = self.events(*events, delta("stop"), DONE)
        self.assertEqual((result.input_tokens, result.output_tokens), (9, 3))

    def test_the_latest_count_wins_but_a_placeholder_replaces_nothing(self):
        usage = {"input_tokens": 9, "cache_read_input_tokens": 100, "output_tokens": 1}
        start = {"type": "message_start", "message": {"usage": usage}}
        for last, counts in (
            ({"input_tokens": 11, "output_tokens": 3}, (111, 3)),
            ({"input_tokens": 0, "cache_read_input_tokens": 0, "output_tokens": 3}, (109, 3)),
            ({}, (109, None)),
        ):
            result = self.events(
                start, text_block("Tagus"), message_delta("end_turn", **last), format=Anthropic
            )
            self.assertEqual((result.input_tokens, result.output_tokens), counts)

    def test_missing_usage_stays_unknown(self):
        result = self.whole(completion(content="Tagus"))
        self.assertEqual((result.input_tokens, result.output_tokens), (None, None))


class RequestFields(TrafficCase):
    def test_a_rejected_usage_option_is_unsupported_and_a_profile_can_leave_it_out(self):
        def strict(request):
            problem = {"type": "extra_forbidden", "loc": ["body", "stream_options"], "msg": "Not permitted"}
            is_rejected = "stream_options" in request.json
            return http({"detail": [problem]}, 422) if is_rejected else scripted_chat("Tagus")(request)

        self.assert_fails(
            self.ending(OpenAI, strict, STREAM_WAYS), "unsupported/unsupported", "stream_usage=False"
        )
        profile = Profile("strict", {OpenAI.name: Dialect(stream_usage=False)})
        self.assertEqual(outcome(self.ending(OpenAI, strict, server=profile)), "Tagus")

    def test_a_rejected_default_names_its_fix_and_is_not_sent_again(self):
        for format, said, feature in (
            (OpenAI, "Unrecognized request argument supplied: reasoning_effort", "think"),
            (Anthropic, "`temperature` is deprecated for this model.", "temperature"),
        ):
            server = self.serve(http({"error": {"type": "invalid_request_error", "message": said}}, 400))
            error = self.agreed(self.connect(format, server.url))
            self.assert_fails(error, "unsupported/unsupported", f"{feature}=None")
            self.assertEqual((error.feature, len(server.requests)), (feature, len(WAYS)))

    def test_the_profile_names_the_output_limit(self):
        server = self.serve(scripted_chat("Tagus"))
        for profile, field in (("generic", "max_tokens"), ("openai", "max_completion_tokens")):
            self.agreed(self.connect(OpenAI, server.url, server=profile))
            self.assertEqual([name for name in server.requests[-1].json if name.startswith("max_")], [field])

    def test_output_clearly_above_the_limit_is_an_error(self):
        document = completion(content="Tagus") | {"usage": {"prompt_tokens": 4, "completion_tokens": 90}}
        error = self.whole(document, request=ChatRequest("River?", max_tokens=8))
        self.assert_fails(error, "unsupported/unsupported")
        self.assertEqual((error.feature, error.partial.text), ("max_tokens", "Tagus"))

    def test_a_generic_server_shows_who_answered_and_what_could_not_be_checked(self):
        result = self.ending(OpenAI, http(completion(content="Tagus") | {"model": "another"}))
        self.assertEqual(result.model, "another")
        self.assertLessEqual({"model", "context_overflow"}, set(result.evidence.unchecked))

    def test_a_prompt_that_does_not_fit_is_context_overflow(self):
        said = {"error": {"message": "prompt is too long: 9000 tokens > 4096 maximum"}}
        for format in ADAPTERS.values():
            error = self.ending(format, http(said, 400))
            self.assert_fails(error, "http/context_overflow")
            self.assertEqual((error.prompt_tokens, error.context_tokens), (9000, 4096))
