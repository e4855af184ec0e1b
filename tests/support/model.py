"""A loopback stand-in for an OpenAI-compatible chat server. It knows the wire format, and no C."""

import json
import re

from livesmith_advisor.model.dossier import Dossier
from livesmith_advisor.model.settings import ModelSettings
from livesmith_contracts.advice import Briefing, Excerpt
from livesmith_contracts.analysis import ChangeUnit, TargetContext
from livesmith_contracts.decisions import Failure
from livesmith_kernel.patch import unified_diff
from tests.support.web import Reply, StandIn

KEY = "sk-0123456789abcdef0123456789abcdef"
USE, CHECK = "\tcopy(g, len);\n", "\tif (len > limit)\n\t\treturn -1;\n"


def completion(content, usage=(100, 20), finish="stop"):
    message = {"role": "assistant", "content": content}
    if isinstance(content, dict):
        message["content"] = json.dumps(content)
    body = {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "qwen-plus",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
    }
    if usage:
        counts = (*usage, sum(usage))
        names = ("prompt_tokens", "completion_tokens", "total_tokens")
        body["usage"] = dict(zip(names, counts, strict=True))
    return Reply(json.dumps(body).encode(), headers={"Content-Type": "application/json"})


def error(status, code, message="Refused.", **headers):
    body = {"error": {"message": message, "type": code, "param": None, "code": code}}
    return Reply(json.dumps(body).encode(), status, headers)


class ModelStandIn(StandIn):
    """`script` is given what `asked` lists, and gives a Reply or its content."""

    def __init__(self):
        super().__init__("model", error(404, "not_found"))
        self.script = lambda job, document: error(500, "internal_error")
        self.bodies = []

    def answer(self, request):
        self.requests.append((request.path, dict(request.headers)))
        if (request.command, request.path) != ("POST", "/v1/chat/completions"):
            return self.otherwise
        self.bodies.append(body := json.loads(request.body))
        if self.first:
            return self.first.pop(0)
        if "response_format" in body and "json" not in json.dumps(body["messages"]).lower():
            return error(400, "invalid_parameter_error", "JSON mode needs the word in a message.")
        reply = self.script(*self.asked[-1])
        return reply if isinstance(reply, Reply) else completion(reply)

    @property
    def asked(self):
        """Each job, with its document or, for a patch, all that the model has been told."""
        return [_asked(body["messages"]) for body in self.bodies]

    @property
    def jobs(self):
        return [job for job, _ in self.asked]

    @property
    def environment(self):
        return {
            "LIVESMITH_MODEL_URL": f"{self.url}/v1",
            "LIVESMITH_MODEL_API_KEY": KEY,
            "LIVESMITH_MODEL_RETRIES": "0",
        }

    def settings(self, **changes):
        usual = {"model_url": f"{self.url}/v1", "model_api_key": KEY, "model_retries": 0}
        return ModelSettings(**usual | changes)


def _asked(messages):
    told = [message["content"] for message in messages if message["role"] == "user"]
    if told[0].startswith("# The fix for"):
        return "patch", told
    document = json.loads(told[0])
    return "answer" if "question" in document else "explain", document


def stubborn_fix(added=CHECK, path="net/core.c"):
    """For a function of which the target has neither the name nor a line, so no rule places it."""
    above, below = "\tfirst();\n\tsecond();\n\tthird();\n", "\tfourth();\n\tfifth();\n\tsixth();\n"
    fix = unified_diff(path, above + below, above + added + below)
    return re.sub(r"(?m)^(@@ .* @@).*", r"\1 int since_renamed(void)", fix)


def action(name, **fields):
    return f"```json\n{json.dumps({'action': name, **fields})}\n```\n"


def block(old, new, place="net/core.c gadget_read"):
    return f"<<<<<<< SEARCH {place}\n{old}=======\n{new}>>>>>>> REPLACE\n"


def patch_reply(*blocks, statuses=("adapted",), name="patch", **changes):
    hunks = [
        {"hunk": number, "status": status, "reason": f"Hunk {number} is {status} for a reason."}
        for number, status in enumerate(statuses, 1)
    ]
    fields = {"reason": "The function has drifted.", "hunks": hunks} | changes
    return f"I see what differs.\n\n{''.join(blocks)}\n{action(name, **fields)}"


def in_turn(*replies):
    """A script for the patch job, which gives up once these are used."""
    last = action("give_up", reason="I see no way.")
    return lambda job, told: [*replies, last][min(len(told) - 1, len(replies))]


READ = "int gadget_read(struct gadget *g, int len)\n{\n\tcopy(g, len);\n\treturn 0;\n}\n"
LOG = """\
  CC      net/core.o
/home/ana/build/net/core.c: In function 'gadget_read':
net/core.c:12:9: error: the frobnicator is out of tune
make: *** [net/core.o] Error 1
"""


def dossier(failure=(), **unit):
    """A fix that adds a check to gadget_read, and does not compile."""
    usual = {
        "change_id": "CU-001",
        "file": "net/core.c",
        "kind": "function",
        "name": "gadget_read",
        "function": "gadget_read",
        "change_type": "add_check",
        "semantic_role": "security_boundary_check",
        "added_logic": ("if (len > MAX_LEN)", "return -EINVAL;"),
        "target_context": TargetContext(status="applies", target_function_exists=True),
        "risk_tags": (),
        "rewrite_allowed": True,
    }
    failed = {"stage": "build", "category": "compile", "reason_code": "compile_error"}
    return Dossier(
        cve_id="CVE-2026-0001",
        kernel="6.1.0-toy",
        attempt=1,
        intent="gadget: bound the length, as 0123abcd4567ef did elsewhere",
        failure=Failure(**failed | dict(failure), summary="It failed.", next_step="Read the log."),
        log=LOG,
        briefing=Briefing(
            units=(ChangeUnit(**usual | unit),),
            excerpts=(Excerpt(file="net/core.c", name="gadget_read", first_line=8, text=READ),),
        ),
    )
