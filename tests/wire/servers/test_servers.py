"""How a server is identified, what is remembered about it, and its profile. All replies are scripted."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from adapter_wire.apis import ANTHROPIC, NATIVE, OPENAI
from adapter_wire.faults import Fault
from adapters import ADAPTERS, PROFILES, ChatRequest, Dialect, Message, __version__
from tests.support.scripted import MODEL, PNG, WEATHER, ScriptedCase, ScriptedOllama, ScriptedServer, scripted

HELLO = ChatRequest("Hello")
PICTURE = ChatRequest([Message("user", "What is this?", images=[PNG])])
SCHEMA = {"type": "object"}


def scripted_llama_server(template="{{ messages }}", tools=True):
    props = {
        "build_info": "b9222",
        "model_path": "/models/tiny.gguf",
        "chat_template": template,
        "chat_template_caps": {"supports_tools": tools},
        "modalities": {"vision": False},
        "default_generation_settings": {"n_ctx": 2048},
    }
    listing = {"data": [{"id": MODEL, "aliases": ["other-name"], "owned_by": "llamacpp"}]}
    return ScriptedServer(routes={"/v1/models": listing, "/props": props})


def unreachable(request):
    raise Fault("unreachable", "connection refused")


class Identification(ScriptedCase):
    def test_known_servers(self):
        by_header = ScriptedServer(routes={"/api/version": scripted(404, b"", {"server": "llama.cpp"})})
        for name, server in (
            ("ollama", ScriptedOllama()),
            ("llama.cpp", scripted_llama_server()),
            ("llama.cpp", by_header),
            ("docker-model-runner", ScriptedOllama(version="0.1.0")),
        ):
            with self.subTest(name):
                self.assertEqual(server.adapter().server(), name)

    def test_a_server_that_answers_with_404_or_nonsense_is_generic_and_works(self):
        for status, body in (
            *((status, b"no") for status in (301, 400, 401, 404, 405, 501)),
            *((200, body) for body in (b"", b"<html>", b"\xff\xfe", b"[" * 5000, b"null", b"[1]")),
            (200, {"version": 3, "data": "x"}),
            (200, {"version": "latest", "data": [None]}),
        ):
            with self.subTest(status=status, body=str(body)[:30]):
                routes = {path: scripted(status, body) for path in ("/api/version", "/v1/models")}
                result = ScriptedServer(routes=routes).adapter().complete(MODEL, HELLO)
                self.assertEqual((result.text, result.evidence.server), ("Hello.", "generic"))

    def test_an_outage_is_never_remembered(self):
        for reason, outage in (
            ("unreachable", unreachable),
            ("unavailable", scripted(503, b"")),
            ("rate_limited", scripted(429, b"")),
            ("server_error", scripted(500, b"")),
        ):
            for path in ("/api/version", "/api/tags", "/api/show"):
                with self.subTest(reason, path=path):
                    server = ScriptedOllama()
                    adapter, working = server.adapter(NATIVE), server.routes[path]
                    server.routes[path] = outage
                    self.failure(reason, adapter.complete, MODEL, HELLO)
                    self.assertNotIn("chat", server.sent())
                    server.routes[path] = working
                    evidence = adapter.complete(MODEL, HELLO).evidence
                    self.assertEqual((evidence.server, evidence.unchecked), ("ollama", ()))

    def test_it_is_asked_lazily_and_once(self):
        server = ScriptedServer()
        adapter = server.adapter()
        self.assertEqual(server.sent(), [])
        for model in ("one", "two"):
            adapter.complete(model, HELLO)
            self.wait(3600)
        self.assertEqual(server.sent(), ["/api/version", "/v1/models", "chat", "chat"])

    def test_many_tasks_at_once_share_the_questions(self):
        server = ScriptedOllama()
        adapter = server.adapter(NATIVE)

        async def aopen(request, deadline):
            await asyncio.sleep(0)
            return server.answer(request)

        async def crowd():
            await asyncio.gather(*(adapter.acomplete(MODEL, HELLO) for _ in range(50)))

        adapter._driver.transport.aopen = aopen
        asyncio.run(crowd())
        self.assertEqual(
            server.sent()[:54], ["/api/version", "/api/tags", "/api/tags", "/api/show", *["chat"] * 50]
        )

    def test_many_threads_at_once_share_the_question(self):
        server, waiting = ScriptedOllama(), threading.Semaphore(0)
        adapter = server.adapter()

        class Flights(dict):
            def setdefault(self, key, flight):
                joined = super().setdefault(key, flight)
                waiting.release()
                return joined

        def version_once_all_are_waiting(request):
            for _ in range(8):
                waiting.acquire(timeout=5)
            return {"version": "0.24.0"}

        adapter._driver._lookups = Flights()
        server.routes["/api/version"] = version_once_all_are_waiting
        with ThreadPoolExecutor(8) as pool:
            self.assertEqual(list(pool.map(lambda _: adapter.server(), range(8))), ["ollama"] * 8)
        self.assertEqual(server.sent().count("/api/version"), 1)

    def test_naming_a_profile_skips_the_question(self):
        server = ScriptedOllama()
        server.adapter(server="generic").complete(MODEL, HELLO)
        server.adapter(NATIVE, server="ollama").complete(MODEL, HELLO)
        self.assertEqual(server.sent(), ["chat", "/api/version", "/api/tags", "/api/show", "chat", "/api/ps"])
        with self.assertRaisesRegex(ValueError, "server: expected auto or one of"):
            server.adapter(server="olama")

    def test_it_is_asked_again_after_a_sign_that_another_server_may_be_there(self):
        for reason, failure, asks_again in (
            ("unreachable", unreachable, True),
            ("auth", scripted(401, b""), True),
            ("wrong_path", scripted(404, b""), True),
            ("invalid_request", scripted(400, b""), False),
        ):
            with self.subTest(reason):
                server = ScriptedServer()
                adapter = server.adapter()
                adapter.complete(MODEL, HELLO)
                server.routes["/v1/chat/completions"] = failure
                self.failure(reason, adapter.complete, MODEL, HELLO)
                server.routes = ScriptedOllama().routes
                self.assertEqual(adapter.server(), "ollama" if asks_again else "generic")

    def test_generic_is_not_remembered_until_a_call_has_worked(self):
        for ask_too_early in (
            lambda adapter: self.failure("malformed", adapter.complete, MODEL, HELLO),
            lambda adapter: adapter.server(),
        ):
            server = ScriptedOllama()
            routes, adapter = server.routes, server.adapter()
            server.routes = dict.fromkeys(
                [*routes, "/v1/chat/completions"], lambda _: scripted(200, b"Starting")
            )
            ask_too_early(adapter)
            server.routes = routes
            self.assertEqual(adapter.complete(MODEL, HELLO).evidence.server, "ollama")

    def test_a_low_version_number_alone_is_not_an_old_ollama(self):
        server = ScriptedServer(routes={"/api/version": {"version": "0.7.0"}}, counts=(999, 5))
        self.assertEqual(
            server.adapter().complete(MODEL, ChatRequest("word " * 999)).evidence.server, "generic"
        )

    def test_a_refused_look_up_is_not_remembered_as_what_the_model_declares(self):
        server = ScriptedOllama()
        adapter = server.adapter(NATIVE)
        show, server.routes["/api/show"] = server.routes["/api/show"], scripted(403, b"")
        adapter.complete(MODEL, HELLO)
        server.routes["/api/show"] = show
        self.failure("unsupported", adapter.complete, MODEL, PICTURE)

    def test_on_a_generic_server_the_reply_still_shows_a_lost_window_and_thinking(self):
        adapter = ScriptedServer(counts=(250, 7), thinking="Hm").adapter(NATIVE)
        self.assertIn("think", adapter.complete(MODEL, replace(HELLO, context_tokens=257)).evidence.unchecked)
        error = self.failure("context_overflow", adapter.complete, MODEL, replace(HELLO, context_tokens=256))
        self.assertEqual((error.prompt_tokens, error.context_tokens), (250, 256))

    def test_leaving_a_stream_forgets_nothing(self):
        server = ScriptedOllama()
        adapter = server.adapter(NATIVE)
        adapter.complete(MODEL, HELLO)
        with adapter.stream(MODEL, HELLO):
            server.sent()
        adapter.complete(MODEL, HELLO)
        self.assertEqual(server.sent(), ["chat"])


class Memory(ScriptedCase):
    def setUp(self):
        super().setUp()
        self.server = ScriptedOllama()
        self.adapter = self.server.adapter(NATIVE)
        self.adapter.complete(MODEL, HELLO)
        self.server.sent()

    def asked_for(self, request=HELLO):
        self.adapter.complete(MODEL, request)
        return self.server.sent()

    def test_each_call_compares_the_digest_and_reports_its_own(self):
        self.wait(1)
        self.assertEqual(self.asked_for(), ["/api/tags", "chat", "/api/ps"])
        self.wait(1)
        self.server.digest = "digest-2"
        self.assertEqual(self.adapter.complete(MODEL, HELLO).evidence.digest, "digest-2")
        self.assertEqual(self.server.sent(), ["/api/tags", "/api/show", "chat", "/api/ps"])

    def test_an_upgrade_is_noticed_within_a_minute(self):
        self.wait(60)
        self.server.version = "0.32.14"
        self.assertEqual(self.adapter.complete(MODEL, HELLO).evidence.server_version, "0.32.14")

    def test_a_failure_forgets_the_model(self):
        self.server.text = ""
        self.failure("empty", self.adapter.complete, MODEL, HELLO)
        self.server.text = "Hello."
        self.assertEqual(self.asked_for(), ["chat", "/api/tags", "/api/show", "chat", "/api/ps"])

    def test_what_would_be_ignored_is_never_judged_from_memory(self):
        for feature, capability, request in (
            ("images", "vision", PICTURE),
            ("think", "thinking", replace(HELLO, think=True)),
        ):
            with self.subTest(feature):
                self.server.digest, self.server.shown["capabilities"] = feature, ["completion", capability]
                self.assertIn("chat", self.asked_for(request))
                self.server.digest, self.server.shown["capabilities"] = "plain", ["completion"]
                error = self.failure("unsupported", self.adapter.complete, MODEL, request)
                self.assertEqual(error.feature, feature)

    def test_nor_are_tools_on_llama_server(self):
        server, request = scripted_llama_server(), replace(HELLO, tools=[WEATHER])
        adapter = server.adapter()
        adapter.complete(MODEL, request)
        server.routes = scripted_llama_server(tools=False).routes
        self.assertEqual(self.failure("unsupported", adapter.complete, MODEL, request).feature, "tools")

    def test_a_missing_model_is_not_remembered(self):
        for _ in range(2):
            self.adapter.complete("pulled-just-now", HELLO)
        self.assertEqual(self.server.sent().count("/api/show"), 2)


class Declarations(ScriptedCase):
    def test_a_thinking_level_needs_a_template_that_reads_it(self):
        def ask(template):
            server = ScriptedOllama()
            server.shown.update(capabilities=["completion", "thinking"], template=template)
            return server.adapter(NATIVE).complete(MODEL, replace(HELLO, think="low"))

        self.assertEqual(ask("{{ if .Think }}{{ .ThinkLevel }}{{ end }}").evidence.unchecked, ())
        self.assertEqual(ask("{{ .Prompt }}").evidence.unchecked, ("think",))
        self.assertIn("think=True", str(self.failure("unsupported", ask, "{{ if .Think }}<think>{{ end }}")))

    def test_the_models_stop_strings_are_sent_with_the_requests(self):
        server = ScriptedOllama()
        server.shown["parameters"] = 'stop    "<end>"\nstop    "a\\n\\x01é"\nnum_thread 1'
        server.adapter().complete(MODEL, replace(HELLO, stop="mine"))
        self.assertEqual(server.last_chat()["stop"], ["mine", "<end>", "a\n\x01é"])

    def test_llama_server_thinks_only_with_a_template_that_can(self):
        request = replace(HELLO, think=True)
        self.failure("unsupported", scripted_llama_server().adapter().complete, MODEL, request)
        server = scripted_llama_server("{% if enable_thinking %}")
        server.adapter().complete(MODEL, request)
        self.assertEqual(server.last_chat()["chat_template_kwargs"], {"enable_thinking": True})

    def test_llama_server_is_asked_whether_its_template_keeps_the_system_text(self):
        server, request = scripted_llama_server(), ChatRequest([("system", "Be brief."), ("user", "Hello")])
        server.routes["/apply-template"] = lambda asked: {"prompt": asked.body.decode()}
        self.assertEqual(server.adapter().complete(MODEL, request).evidence.unchecked, ())
        server.routes["/apply-template"] = {"prompt": "User: Hello"}
        self.assertEqual(
            self.failure("unsupported", server.adapter().complete, MODEL, request).feature, "messages"
        )

    def test_a_restarted_llama_server_is_held_to_its_new_window(self):
        server = scripted_llama_server()
        adapter, server.counts = server.adapter(), (300, 5)
        adapter.complete(MODEL, HELLO)
        server.routes["/props"]["default_generation_settings"]["n_ctx"] = 256
        self.wait(1)
        self.failure("context_overflow", adapter.complete, MODEL, HELLO)

    def test_llama_server_serves_only_the_names_that_it_lists(self):
        adapter = scripted_llama_server().adapter()
        self.assertEqual(adapter.complete("other-name", HELLO).text, "Hello.")
        self.assertIn(
            "tiny, other-name", str(self.failure("model_not_found", adapter.complete, "big", HELLO))
        )

    def test_look_ups_of_any_shape_do_no_harm(self):
        keys = [
            "capabilities",
            "chat_template",
            "data",
            "details",
            "messages",
            "model_info",
            "models",
            "template",
        ]
        for odd in (None, 7, "text", [], [None, 7], {"a": 1}, [{"name": 7, "id": []}]):
            for server, paths in (
                (ScriptedOllama(), ("/api/tags", "/api/show", "/api/ps")),
                (scripted_llama_server(), ("/v1/models", "/props")),
            ):
                with self.subTest(odd=odd, paths=paths):
                    adapter = server.adapter()
                    adapter.server()
                    server.routes.update(dict.fromkeys(paths, dict.fromkeys(keys, odd)))
                    server.counts = (300, 5)
                    self.assertIn("context_overflow", adapter.complete(MODEL, HELLO).evidence.unchecked)


class Unchecked(ScriptedCase):
    def test_a_generic_server_leaves_unchecked_what_no_reply_shows(self):
        adapter = ScriptedServer().adapter()
        always = ("model", "context_overflow", "temperature")
        for request, expected in (
            (HELLO, always),
            (replace(HELLO, temperature=None, allow_truncation=True), always[:2]),
            (
                replace(HELLO, seed=1, think="low", stop="x", tools=[WEATHER]),
                (*always, "seed", "think", "tools"),
            ),
            (PICTURE, (*always, "images")),
        ):
            with self.subTest(expected):
                self.assertEqual(adapter.complete(MODEL, request).evidence.unchecked, expected)

    def test_a_model_that_runs_elsewhere_is_not_sent_the_prompt_twice(self):
        server = ScriptedOllama()
        server.shown["remote_host"] = "elsewhere"
        self.failure("unsupported", server.adapter().complete, MODEL, HELLO)
        evidence = server.adapter(allow_remote=True).complete(MODEL, HELLO).evidence
        self.assertEqual(evidence.unchecked, ("context_overflow", "temperature"))
        self.assertNotIn("prompt check", server.sent())


class Profiles(ScriptedCase):
    def assert_refused(self, adapter, **fields):
        for name, value in fields.items():
            with self.subTest(adapter.name, field=name):
                error = self.failure("unsupported", adapter.complete, MODEL, replace(HELLO, **{name: value}))
                self.assertEqual((error.feature, error.status), (name, None))

    def test_docker_model_runner_is_found_under_its_prefixes_and_is_not_an_old_ollama(self):
        for api, prefix, path in (
            (NATIVE, "", "/api/chat"),
            (OPENAI, "/engines/v1", "/engines/v1/chat/completions"),
            (OPENAI, "/engines/llama.cpp/v1", "/engines/llama.cpp/v1/chat/completions"),
            (ANTHROPIC, "/anthropic", "/anthropic/v1/messages"),
        ):
            with self.subTest(path):
                server = ScriptedOllama(version="0.1.0", counts=(5000, 5))
                adapter = server.adapter(api, f"http://127.0.0.1:1{prefix}")
                evidence = adapter.complete(MODEL, ChatRequest("long " * 5000)).evidence
                self.assertEqual((evidence.server, evidence.server_version), ("docker-model-runner", None))
                self.assertEqual([request.path for request in server.requests], ["/api/version", path])
                self.assertIn("context_overflow", evidence.unchecked)

    def test_docker_model_runners_lossy_native_format(self):
        server = ScriptedOllama(version="0.1.0")
        adapter = server.adapter(NATIVE)
        self.assert_refused(adapter, schema=SCHEMA, think="low", context_tokens=512, keep_alive=0)
        server.routes["/api/chat"] = {"message": {"content": "Hello."}, "done": True}
        result = adapter.complete(MODEL, HELLO)
        self.assertEqual((result.finish, result.input_tokens, result.output_tokens), ("unknown", None, None))
        server.routes["/api/chat"] = scripted(404, b"")
        self.failure("model_not_found", adapter.stream(MODEL, HELLO).__enter__)

    def test_hosted_openai(self):
        server = ScriptedServer()
        adapter = server.adapter(OPENAI, "https://api.openai.com/v1", allow_remote=True)
        self.assert_refused(adapter, stop=list("abcde"))
        self.assertEqual(adapter.complete(MODEL, HELLO).evidence.server, "openai")
        self.assertEqual(
            server.last_chat().keys() & {"max_tokens", "max_completion_tokens"}, {"max_completion_tokens"}
        )
        self.assertEqual(server.sent(), ["chat"])

    def test_hosted_anthropic(self):
        server = ScriptedServer()
        own, compatible = (
            server.adapter(api, "https://api.anthropic.com", allow_remote=True) for api in (ANTHROPIC, OPENAI)
        )
        self.assert_refused(own, temperature=1.5, seed=1)
        self.assert_refused(compatible, temperature=1.5, think=True, seed=1, schema=SCHEMA)
        own.complete(MODEL, replace(HELLO, think=True, max_tokens=2000, temperature=None))
        self.assertNotIn("top_p", server.last_chat())
        self.assertEqual(set(server.sent()), {f"/v1/models/{MODEL}", "chat"})

    def test_an_older_ollama_gets_the_thinking_switch_that_it_takes(self):
        for version, think, effort in (
            ("0.24.0", True, "medium"),
            ("0.0.0", True, "medium"),
            ("0.12.10", True, None),
            ("0.12.4-rc1", False, "none"),
        ):
            with self.subTest(version):
                server = ScriptedOllama(version=version)
                server.shown["capabilities"].append("thinking")
                server.adapter().complete(MODEL, replace(HELLO, think=think))
                self.assertEqual(server.last_chat().get("reasoning_effort"), effort)
        server.version = "0.12.3"
        self.assert_refused(server.adapter(), think=False)

    def test_a_custom_profile(self):
        dialect = Dialect({"seed": "it is ignored"}, effort_off=None)
        server = ScriptedServer()
        adapter = server.adapter(server=PROFILES["generic"]._replace(name="mine", dialects={OPENAI: dialect}))
        self.assert_refused(adapter, seed=1)
        self.assertEqual(adapter.complete(MODEL, HELLO).evidence.server, "mine")
        self.assertNotIn("reasoning_effort", server.last_chat())


class Questions(ScriptedCase):
    def test_capabilities_join_the_format_the_server_and_the_model(self):
        server = ScriptedOllama()
        server.shown["capabilities"].append("tools")
        server.version = "0.32.14"
        common, sampled = (
            {"chat", "stop", "tools", "top_p"},
            {"seed", "logprobs", "presence_penalty", "frequency_penalty"},
        )
        for api, supported in (
            (
                NATIVE,
                {
                    *common,
                    *sampled,
                    "schema",
                    "top_k",
                    "min_p",
                    "repeat_penalty",
                    "context_tokens",
                    "keep_alive",
                },
            ),
            (OPENAI, {*common, *sampled, "schema"}),
            (ANTHROPIC, {*common, "top_k"}),
        ):
            with self.subTest(api):
                found = server.adapter(api).capabilities(MODEL)
                self.assertEqual(found, {n: "supported" if n in supported else "unsupported" for n in found})
                self.assertLessEqual(supported, found.keys())

    def test_capabilities_do_not_guess(self):
        found = ScriptedServer().adapter().capabilities(MODEL)
        self.assertEqual({n for n in found if found[n] != "unknown"}, {"context_tokens", "keep_alive"})
        lacking = ScriptedOllama(version="0.12.10").adapter(ANTHROPIC).capabilities(MODEL)
        self.assertEqual(set(lacking.values()), {"unsupported"})

    def test_provenance_is_asked_afresh(self):
        server = ScriptedOllama()
        adapter = server.adapter()
        adapter.complete(MODEL, HELLO)
        server.version, server.digest = "0.25.0", "digest-2"
        expected = (OPENAI, "ollama", "0.25.0", MODEL, "digest-2", __version__, adapter.mapping_version)
        self.assertEqual(adapter.provenance(MODEL), expected)
        self.failure("model_not_found", adapter.provenance, "absent")

    def test_llama_servers_fingerprint_follows_the_template_and_hides_the_path(self):
        digests = {scripted_llama_server(t).adapter().provenance(MODEL).digest for t in ("one", "one", "two")}
        self.assertEqual(len(digests), 2)
        self.assertRegex(digests.pop(), "^fingerprint:[0-9a-f]{32}$")

    def test_models(self):
        routes = {
            "/api/tags": {"models": [{"name": "a"}, {"model": "b"}]},
            "/v1/models": {"data": [{"id": "a"}], "has_more": True},
            "/v1/models?after_id=a": {"data": [{"id": "b"}], "has_more": False},
        }
        for api in ADAPTERS:
            with self.subTest(api):
                self.assertEqual(ScriptedServer(routes=routes).adapter(api).models(), ["a", "b"])

    def test_no_models_is_not_the_same_as_no_list(self):
        def models(answer):
            return ScriptedServer(routes={"/v1/models": answer}).adapter().models()

        self.assertEqual(models({"data": None}), [])
        self.failure("wrong_path", models, None)
        self.failure("auth", models, scripted(401, b""))
        self.failure("malformed", models, b"<html>")
