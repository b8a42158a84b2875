"""`record-wire record` on a scripted server that answers some requests with a 500."""

import record_wire
from adapter_tools import wire_file
from tests.support import evidence
from tests.support.loopback import Loopback, http, scripted_chat


class Crashes(evidence.FileTest):
    def record(self, crashes, *cases):
        """`crashes` is given each chat request's body and its number."""
        chats = []

        def script(request):
            if request.body:
                chats.append(request)
                if crashes(request.json, len(chats)):
                    return http(b"Internal Server Error", 500)
            return scripted_chat("Hello")(request)

        self.out = self.folder / "out.json"
        with Loopback(script) as server:
            words = f"record --model m --api {evidence.OPENAI} --base-url {server.url}".split()
            return self.command(record_wire.main, *words, *(f"--case={c}" for c in cases), "--out", self.out)

    def test_a_field_that_always_gets_one_is_recorded_and_the_run_goes_on(self):
        status, _, err = self.record(lambda body, _: "response_format" in body, "schema", "stream")
        rows = [(row["case"], row["status"]) for row in wire_file.load(self.out).rows]
        self.assertEqual((status, rows), (0, [("schema", 500), ("stream", 200)]))
        self.assertIn("HTTP 500 for m schema", err)

    def test_an_outage_fails_the_run_whichever_case_meets_it(self):
        for case in ("complete", "schema", "image", "missing-model"):
            status, _, err = self.record(lambda _, number: number > 2, "stream", case)
            self.assertEqual((status, self.out.exists()), (1, False), case)
            self.assertIn("HTTP 500", err.splitlines()[-1])

    def test_one_that_the_same_request_did_not_get_before_fails_the_run(self):
        self.assertEqual(self.record(lambda _, number: number == 2, "seed")[0], 1)
        self.assertFalse(self.out.exists())
