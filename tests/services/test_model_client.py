import gzip
import socket

import pytest

from livesmith.commands import doctor
from livesmith_advisor.model.answer import grounded_answer
from livesmith_advisor.model.client import MAX_RESPONSE_BYTES, Unavailable, complete
from livesmith_advisor.model.prompts import Prompt
from livesmith_advisor.model.settings import ModelSettings
from livesmith_contracts.advice import Evidence, EvidencePack
from livesmith_runtime.errors import InputError
from tests.support.model import KEY, completion, error
from tests.support.web import BOT_WALL, Reply

PROMPT = Prompt("answer", {"question": "Why?"})


async def test_a_request_is_a_chat_completion_in_json_mode(model):
    model.first = [completion(f"Your key is {KEY}.")]
    done = await complete(model.settings(model_url=f"{model.url}/v1/chat/completions/"), PROMPT)
    assert (done.text, done.input_tokens, done.output_tokens) == ("Your key is [secret].", 100, 20)
    assert model.requests[0][1]["Authorization"] == f"Bearer {KEY}"
    assert model.bodies == [
        {
            "model": "qwen-plus",
            "messages": PROMPT.messages,
            "response_format": {"type": "json_object"},
            "enable_thinking": False,
            "temperature": 0,
            "max_tokens": 8000,
        }
    ]


async def test_another_server_gets_no_key_of_dashscopes_and_no_parameter_of_qwens(
    model, monkeypatch
):
    monkeypatch.setenv("DASHSCOPE_API_KEY", KEY)
    monkeypatch.setenv("HTTP_PROXY", model.url)  # a proxy would be asked for the whole URL
    assert not ModelSettings().configured
    model.first = [completion("{}", usage=None)]
    done = await complete(model.settings(model_api_key=None, model_name="other"), PROMPT)
    assert KEY not in str(model.requests) and "enable_thinking" not in model.bodies[0]
    assert done.input_tokens > 100 and done.output_tokens > 0


async def test_a_password_in_the_url_is_sent_and_never_shown(model):
    settings = model.settings(model_url=model.url.replace("//", "//ana:p%40ssword@") + "/v1")
    model.first = [completion("p@ssword YW5hOnBAc3N3b3Jk")]
    assert (await complete(settings, PROMPT)).text == "[secret] [secret]"
    assert model.requests[0][1]["Authorization"] == "Basic YW5hOnBAc3N3b3Jk"
    assert "ssword" not in settings.base_url + repr(settings)


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (error(401, "invalid_api_key", f"Incorrect key: {KEY}"), "401. Check LIVESMITH_MODEL_API"),
        (error(400, "bad", f"{KEY} has\nno room."), r"400. It says: \[secret\] has no room\.$"),
        (error(429, "limit_requests"), "429. A rate limit"),
        (Reply(BOT_WALL, 503), "answered 503"),
        (Reply(b"", 302, {"Location": "/elsewhere"}), "no chat completion"),
        (Reply(BOT_WALL), "no chat completion"),
        (Reply(b"[]"), "no chat completion"),
        (Reply(b'{"choices": []}'), "no chat completion"),
        (Reply(b"[" * 100_000), "no chat completion"),
        (completion(None), "no chat completion"),
        (completion("x" * MAX_RESPONSE_BYTES), "larger than 256 KiB"),
        (Reply(gzip.compress(b"{}"), headers={"Content-Encoding": "gzip"}), "compressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_server_is_unavailable(model, reply, said):
    model.first = [reply]
    with pytest.raises(Unavailable, match=said) as raised:
        await complete(model.settings(), PROMPT)
    assert KEY not in str(raised.value) and len(model.requests) == 1


async def test_a_parameter_that_a_server_refuses_is_not_sent_to_it_again(model):
    refusals = [
        error(400, "bad", f"Unsupported: '{name}'") for name in ("max_tokens", "temperature")
    ]
    model.first = [*refusals, completion("{}"), completion("{}"), refusals[0]]
    settings = model.settings(model_name="choosy")
    for _ in range(2):
        await complete(settings, PROMPT)
    assert [set(body) for body in model.bodies[2:]] == [
        {"model", "messages", "response_format"}
    ] * 2
    with pytest.raises(Unavailable, match="It says: Unsupported: 'max_tokens'"):
        await complete(settings, PROMPT)


async def test_a_patch_is_not_asked_for_in_json_mode_and_a_reply_that_was_cut_is_known(model):
    model.first = [completion("<<<<<<<", finish="length"), completion("", finish="length")]
    prompt = Prompt("patch", turns=("Fix it.",))
    assert (await complete(model.settings(), prompt)).is_cut
    assert "response_format" not in model.bodies[0]
    with pytest.raises(Unavailable, match="LIVESMITH_MODEL_REPLY_TOKENS"):
        await complete(model.settings(), prompt)


async def test_silence_and_a_closed_port_are_outages(model):
    model.first = [Reply(hangs=True)]
    with pytest.raises(Unavailable, match=r"no answer in 0\.1 s"):
        await complete(model.settings(model_seconds=0.1), PROMPT)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        with pytest.raises(Unavailable, match="could not be reached"):
            await complete(model.settings(model_url=url), PROMPT)


async def test_a_rate_limit_that_passes_is_waited_for(model):
    model.first = [error(429, "limit_requests", **{"Retry-After": "0"}), completion("{}")]
    assert (await complete(model.settings(model_retries=1), PROMPT)).text == "{}"


@pytest.mark.parametrize(
    ("url", "asked_offline"),
    [
        (None, False),
        ("https://localhost.example.invalid/v1", False),
        ("http://127.0.0.1@example.invalid/v1", False),
        ("http://localhost:8000/v1", True),
        ("http://[::1]/v1", True),
        ("http://10.0.0.7/v1", True),
    ],
)
def test_who_may_be_asked(url, asked_offline):
    """Only the settings are looked at. Nothing is called."""
    settings = ModelSettings(model_url=url, model_api_key=KEY, offline=False)
    assert settings.why_not() is None and "confidential" in settings.why_not(confidential=True)
    assert (settings.why_not(offline=True) is None) == asked_offline
    assert (settings.model_copy(update={"offline": True}).why_not() is None) == asked_offline


@pytest.mark.parametrize(
    ("name", "value"),
    [("URL", "ftp://a:hunter2@b"), ("URL", "http://b/?key=hunter2"), ("API_KEY", "hunter2 # mine")],
)
def test_a_bad_setting_is_named_and_not_repeated(monkeypatch, name, value):
    monkeypatch.setenv(f"LIVESMITH_MODEL_{name}", value)
    with pytest.raises(InputError, match=f"LIVESMITH_MODEL_{name}") as raised:
        ModelSettings.load()
    assert "hunter2" not in str(raised.value)


FOUND = Evidence(
    chunk_id="1",
    source_type="source",
    evidence_path="net/core.c",
    text="int gadget_read(void);",
    matched_by=("exact",),
    confidence=1,
)
PACK = EvidencePack(query="Is it gadget_fetch?", kernel_version="6.1.0-toy", items=(FOUND,))


async def test_evidence_from_a_past_log_goes_without_its_folders(model):
    logged = FOUND.model_copy(update={"source_type": "log", "text": "/home/ana/core.c: error"})
    await grounded_answer(PACK.model_copy(update={"items": (logged,)}), model.settings())
    assert model.asked[0][1]["evidence"][0]["text"] == "…/core.c: error"


async def test_an_answer_cites_its_evidence(model):
    model.first = [completion({"answer": "gadget_read() in net/core.c.", "citations": [1]})]
    answer = await grounded_answer(PACK, model.settings())
    assert (answer.text, answer.citations) == ("gadget_read() in net/core.c.", (FOUND,))
    answer = await grounded_answer(PACK, model.settings(), confidential=True)
    assert answer.text is None and len(model.requests) == 1


@pytest.mark.parametrize(
    ("reply", "note"),
    [
        (completion({"answer": "Yes, gadget_fetch.", "citations": [1]}), "lacks: gadget_fetch"),
        (completion({"answer": "Yes.", "citations": [2]}), "not given"),
        (completion({"answer": "Yes.", "citations": []}), "found no answer"),
        (error(500, "internal_error"), "unavailable"),
    ],
    ids=["invented", "miscited", "uncited", "outage"],
)
async def test_an_answer_without_grounds_is_withheld(model, reply, note):
    model.first = [reply]
    answer = await grounded_answer(PACK, model.settings())
    assert answer.text is None and note in answer.note


def test_doctor_says_whether_a_model_is_configured(model, monkeypatch):
    assert "No model is configured" in doctor._model().detail
    monkeypatch.setenv("LIVESMITH_MODEL_URL", model.url.replace("//", "//ana:hunter2@"))
    assert doctor._model().detail.startswith(f"qwen-plus at {model.url};")
    monkeypatch.setenv("LIVESMITH_MODEL_CALLS", "many")
    assert doctor._model().state == "problem" and not model.requests
