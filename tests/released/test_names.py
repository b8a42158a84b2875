"""Every name that the docs of 0.1.0 give still exists, and takes the arguments that it took."""

import inspect
import unittest
from importlib import import_module
from pkgutil import resolve_name

from adapters import PROFILES, AdapterError, ChatRequest, Reply, Tool, ToolCall, validate

NAMES = {
    "adapters": """ADAPTERS PROFILES Adapter AdapterError AnthropicCompatibleAdapter AsyncStream ChatRequest
        ChatResult CheckedRequest Delta Dialect Evidence Message OllamaChatAdapter OpenAICompatibleAdapter
        Partial Profile Provenance Reply Stream Tool ToolCall Transport __version__ from_env result
        settings_from_env validate""",
    "adapter_schema": "build checker describe_function schema_of",
    "adapter_wire.faults": "Fault",
    "adapter_wire.profiles": "Dialect Profile",
    "adapter_wire.transport": "Transport",
    "adapter_tools.canned": "CannedResponse CannedTransport",
    "adapter_tools.contract": "Contract",
    "adapter_tools.manifest": "CapabilityError load require",
    "adapter_tools.probe": "measure",
    "adapter_tools.record": "record",
    "adapter_tools.recording": "Recorder Replay ReplayMiss",
    "adapter_tools.scripted": "ScriptedAdapter",
    "adapter_tools.verdict": "judge",
    "adapter_tools.wire_file": "load",
}
MEMBERS = {
    "adapters:Adapter": """complete acomplete stream astream models server capabilities provenance body parse
        send close aclose __enter__ __aenter__ write read_whole read_event own_headers""",
    "adapters:OllamaChatAdapter": "name path carries framing models_path mapping_version",
    "adapters:ChatResult": """text finish input_tokens output_tokens thinking tool_calls data message model
        evidence""",
    "adapters:Evidence": "adapter server server_version digest status raw_finish total_ms unchecked",
    "adapters:Partial": "text thinking tool_calls message",
    "adapters:Delta": "text thinking",
    "adapters:Stream": "result",
    "adapters:AsyncStream": "result",
    "adapters:Message": "role text images tool_calls tool_call_id state to_dict from_dict",
    "adapters:Provenance": "api server server_version model digest adapter_version mapping_version",
    "adapters:Transport": "open aopen close aclose",
    "adapter_wire.transport:HttpRequest": "method address path headers body api",
    "adapter_tools.contract:Contract": "adapter carries break_reply",
    "adapter_tools.verdict:Verdict": "case state gate error raw",
}
# Those before the star may be given by position.
PARAMETERS = {
    "adapters:Adapter": "base_url * api_key timeout allow_remote server headers transport",
    "adapters:Adapter.complete": "model request *",
    "adapters:Adapter.acomplete": "model request *",
    "adapters:Adapter.stream": "model request *",
    "adapters:Adapter.astream": "model request *",
    "adapters:Adapter.body": "model request * stream",
    "adapters:Adapter.parse": "status body request * stream",
    "adapters:Adapter.send": "path body *",
    "adapters:Adapter.write": "model checked dialect stream *",
    "adapters:AdapterError": "kind message * reason status raw partial feature retry_after problems",
    "adapters:ChatRequest": """messages max_tokens temperature seed context_tokens * top_p stop think tools
        tool_choice schema keep_alive allow_truncation extra""",
    "adapters:Dialect": """refuses * limit_field effort_on effort_off template_switch thinking_field
        stream_usage least_budget""",
    "adapters:Message": "role text * images tool_calls",
    "adapters:Reply.set_counts": "* input output",
    "adapters:Tool": "name description parameters *",
    "adapters:ToolCall": "id name arguments *",
    "adapters:ToolCall.reply": "* error",
    "adapters:result": "text finish input_tokens output_tokens * thinking tool_calls model request",
    "adapter_wire.faults:Fault": "reason message *",
    "adapter_tools.manifest:require": "adapter model path * allow_unidentified",
    "adapter_tools.probe:measure": "adapter model names *",
    "adapter_tools.record:record": "path models formats * cases interrupt",
    "adapter_tools.recording:Recorder": "path transport *",
    "adapter_tools.verdict:judge": "recording manifests required formats *",
}


def lacking(names, found):
    declared = getattr(found, "__dataclass_fields__", ())
    return [name for name in names.split() if not hasattr(found, name) and name not in declared]


class Names(unittest.TestCase):
    def test_modules(self):
        for module, names in NAMES.items():
            self.assertEqual(lacking(names, import_module(module)), [], module)

    def test_classes(self):
        for name, members in MEMBERS.items():
            self.assertEqual(lacking(members, resolve_name(name)), [], name)

    def test_instances(self):
        for found, members in [
            (validate(ChatRequest("Hi")), "request messages stop top_p tools schema"),
            (
                Reply(),
                "add_text add_thinking start_call add_call_fragment set_finish set_model ended state keep",
            ),
            (AdapterError("timeout", "slow"), "kind reason status raw partial problems feature retryable"),
            (AdapterError("timeout", "slow"), "retry_after prompt_tokens context_tokens"),
            (Tool("f", "F.", {"type": "object"}), "name description parameters from_function"),
            (ToolCall("1", "f", {}), "id name arguments reply"),
            (PROFILES["generic"], "name dialects _replace"),
        ]:
            self.assertEqual(lacking(members, found), [], type(found))

    def test_profiles(self):
        released = {"generic", "ollama", "llama.cpp", "docker-model-runner", "openai", "anthropic"}
        self.assertLessEqual(released, PROFILES.keys())

    def test_parameters(self):
        for name, spelled in PARAMETERS.items():
            by_position, by_keyword = (part.split() for part in spelled.split("*"))
            signature = inspect.signature(resolve_name(name))
            given = ["self"] * ("self" in signature.parameters) + by_position
            with self.subTest(name):
                bound = signature.bind_partial(*given, **dict.fromkeys(by_keyword))
                self.assertEqual(list(bound.arguments)[: len(given)], given)
