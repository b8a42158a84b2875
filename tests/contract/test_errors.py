"""From a scripted status and error body to a kind, a reason and the fix."""

import json
import os
import time
import unittest
from email.utils import formatdate
from unittest import mock

from adapter_tools.contract.call_modes import MODES, run
from adapters import ChatRequest
from tests.support.rules import FORMATS, OPENAI, Rules, offline
from tests.support.scripted import ScriptedServer, scripted

STATUSES = {
    "redirect": (300, 301, 307, 308, 399),
    "invalid_request": (400, 409, 413, 422, 499),
    "auth": (401, 402, 403),
    "wrong_path": (404, 405),
    "rate_limited": (429,),
    "unavailable": (408, 502, 503, 504, 529),
    "server_error": (201, 204, 500, 501, 599),
}


def parse(status, error, format=OPENAI):
    return offline(format).parse(status, json.dumps({"error": error}))


def answered_by(response, format=OPENAI, way="complete", **settings):
    adapter = offline(format, transport=ScriptedServer({format.path: response}), **settings)
    return run(way, adapter, "m", ChatRequest("Hi")).ending


class ErrorRules(Rules):
    def test_each_status_has_its_reason(self):
        for format in FORMATS:
            for reason, statuses in STATUSES.items():
                for status in statuses:
                    error = self.assert_fails(f"http/{reason}", parse, status, "scripted fault", format)
                    self.assertEqual((error.status, error.partial), (status, None))
                    self.assertEqual(error.raw, '{"error": "scripted fault"}')

    def test_a_failed_stream_is_read_as_an_error_body(self):
        for format in FORMATS:
            error = self.assert_fails("http/unavailable", offline(format).parse, 503, "Busy", stream=True)
            self.assertEqual((error.status, error.raw), (503, "Busy"))

    def test_the_servers_words_are_found_in_every_envelope(self):
        for document in (
            {"error": "scripted fault"},
            {"error": {"message": "scripted fault"}},
            [{"error": {"message": "scripted fault"}}],
            {"object": "error", "message": "scripted fault"},
            {"detail": "scripted fault"},
        ):
            error = self.assert_fails(
                "http/invalid_request", offline(OPENAI).parse, 400, json.dumps(document)
            )
            self.assertEqual(str(error), "HTTP 400: scripted fault")

    def test_a_missing_model_is_told_by_the_body_at_any_status(self):
        for error in (
            "model 'm' not found",
            {"message": "The model `m` does not exist"},
            {"message": "No", "code": "model_not_found"},
            {"message": "model: m", "type": "not_found_error"},
        ):
            for status in (200, 400, 404, 500):
                failure = self.assert_fails("model_not_found/model_not_found", parse, status, error)
                self.assertEqual(failure.status, status)

    def test_a_bare_404_is_a_wrong_path_except_where_the_profile_says_otherwise(self):
        self.assert_fails("http/wrong_path", offline(OPENAI).parse, 404, "404 page not found")
        self.assert_fails("http/wrong_path", offline(OPENAI).parse, 404, "")
        docker = offline(OPENAI, "docker-model-runner")
        self.assert_fails("model_not_found/model_not_found", docker.parse, 404, "")

    def test_an_error_inside_a_200_takes_its_reason_from_the_http_row(self):
        for error, reason in (
            ("scripted fault", "server_error"),
            ({"type": "overloaded_error"}, "unavailable"),
            ({"type": "rate_limit_error"}, "rate_limited"),
            ({"type": "authentication_error"}, "auth"),
            ({"type": "invalid_request_error"}, "invalid_request"),
            ({"code": 429}, "rate_limited"),
            ("Unexpected endpoint or method", "wrong_path"),
        ):
            for format in FORMATS:
                self.assertEqual(
                    self.assert_fails(f"protocol/{reason}", parse, 200, error, format).status, 200
                )

    def test_an_empty_quota_is_not_worth_retrying(self):
        self.assertFalse(self.assert_fails("http/auth", parse, 429, {"code": "insufficient_quota"}).retryable)

    def test_an_overflow_gives_the_sizes_where_they_are_known(self):
        for error, sizes in (
            ("the input length exceeds the context length", (None, None)),
            ("prompt is too long: 300 tokens > 256 maximum", (300, 256)),
            (
                "maximum context length is 256 tokens. However, your messages resulted in 300 tokens",
                (300, 256),
            ),
            ({"type": "exceed_context_size_error", "n_prompt_tokens": 300, "n_ctx": 256}, (300, 256)),
        ):
            failure = self.assert_fails("http/context_overflow", parse, 400, error)
            self.assertEqual((failure.prompt_tokens, failure.context_tokens), sizes)
            self.assert_says(failure, "shorten the prompt")

    def test_truncation_is_offered_only_where_the_server_can_truncate(self):
        body = '{"error": "the input length exceeds the context length"}'
        for server, is_offered in (("ollama", True), ("llama.cpp", False)):
            failure = self.assert_fails("http/context_overflow", offline(OPENAI, server).parse, 400, body)
            self.assertEqual("allow_truncation=True" in str(failure), is_offered)

    def test_a_model_file_that_fails_to_load_is_not_a_missing_model(self):
        self.assert_fails("http/server_error", parse, 500, "failed to load model: file not found")

    def test_an_error_that_names_a_feature_that_the_server_lacks_is_unsupported(self):
        for message, feature in (
            ('"m" does not support thinking', "think"),
            ("m does not support tools", "tools"),
            ("image input is not supported", "images"),
            ("Unsupported parameter: 'max_tokens'", "max_tokens"),
            ("Unrecognized request argument supplied: reasoning_effort", "think"),
            ("unknown field stream_options", "stream"),
            ("response_format is not supported", "schema"),
        ):
            self.assertEqual(
                self.assert_fails("unsupported/unsupported", parse, 400, message).feature, feature
            )
        self.assert_fails("http/invalid_request", parse, 400, "temperature must be a number")

    def test_retry_after_is_in_seconds(self):
        for headers, seconds in (
            ({}, None),
            ({"retry-after": "7"}, 7),
            ({"retry-after-ms": "1500", "retry-after": "2"}, 1.5),
            ({"retry-after": "Thu, 01 Jan 1970 00:00:00 GMT"}, 0),
            ({"retry-after": "soon"}, None),
        ):
            self.assertEqual(answered_by(scripted(429, {}, headers)).retry_after, seconds, headers)

    @unittest.skipUnless(hasattr(time, "tzset"), "the time zone cannot be set here")
    def test_a_date_to_retry_after_is_the_same_in_any_time_zone(self):
        self.addCleanup(time.tzset)
        for zone in ("UTC0", "JST-9", "CET-1CEST,M3.5.0,M10.5.0/3", "AEST-10AEDT,M10.1.0,M4.1.0/3"):
            for seconds in (600, 180 * 86400):
                with self.subTest(zone, seconds=seconds), mock.patch.dict(os.environ, TZ=zone):
                    time.tzset()
                    date = formatdate(time.time() + seconds, usegmt=True)
                    error = answered_by(scripted(429, {}, {"retry-after": date}))
                    self.assertAlmostEqual(error.retry_after, seconds, delta=60)

    def test_the_key_is_in_no_error(self):
        key = "scripted-secret-key"
        for format in FORMATS:
            for way in MODES:
                error = answered_by(scripted(401, {"error": f"{key} is wrong"}), format, way, api_key=key)
                self.assert_says(error, "is wrong")
                self.assertNotIn(key, f"{error} {error!r} {error.raw} {error.__context__}")
