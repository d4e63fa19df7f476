"""Azure, Bedrock and Vertex, through their vendors' real libraries. Every token server is the test's own."""

import hashlib
import hmac
import json
import re
import sys
import time
from urllib.parse import quote

import pytest

from enki_tui.config.endpoints import Endpoints
from enki_tui.config.environment import with_environment
from enki_tui.config.settings import Settings, State
from enki_tui.core.errors import ConfigError
from tests.support.clouds import BEDROCK_PATH, VERTEX_PATH, aws_frame, aws_stream, from_bedrock, from_vertex, serve
from tests.support.server import Say, call, error


@pytest.fixture(autouse=True)
def no_metadata_probes(desk, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(desk.outside / "google.json"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


def use(desk, cloud, model="m", **provider):
    keys = {"api_key": None, "region": "eu-west-1", "project": "shop", "models": {model: {}}}
    desk.configure(name=cloud, provider=keys | provider)


def chosen(providers, variables):
    return Endpoints(with_environment(Settings(providers=providers), variables), variables).choose(State())


@pytest.mark.parametrize(
    ("providers", "variables", "expected"),
    [
        (
            {},
            {"AZURE_OPENAI_ENDPOINT": "https://a.openai.azure.com/", "AZURE_OPENAI_API_KEY": "k"},
            "https://a.openai.azure.com/openai/v1 auto k",
        ),
        (
            {"azure": {"base_url": "https://a.openai.azure.com", "api_key": "own"}},
            {"AZURE_OPENAI_ENDPOINT": "https://b.openai.azure.com/", "AZURE_OPENAI_API_KEY": "k"},
            "https://a.openai.azure.com/openai/v1 auto own",
        ),
        (
            {},
            {"AWS_BEARER_TOKEN_BEDROCK": "k", "AWS_REGION": "us-west-2"},
            "https://bedrock-runtime.us-west-2.amazonaws.com/v1 anthropic k",
        ),
        (
            {"bedrock": {"base_url": "https://bedrock-runtime.us-west-2.amazonaws.com/openai/v1", "api_key": "k"}},
            {},
            "https://bedrock-runtime.us-west-2.amazonaws.com/openai/v1 chat k",
        ),
        (
            {},
            {"MODEL_PROVIDER": "vertex", "ANTHROPIC_VERTEX_PROJECT_ID": "shop"},
            "https://aiplatform.googleapis.com/v1 anthropic ",
        ),
        (
            {"vertex": {"project": "shop", "region": "us-east5"}},
            {},
            "https://us-east5-aiplatform.googleapis.com/v1 anthropic ",
        ),
    ],
)
def test_the_address_protocol_and_key(providers, variables, expected):
    endpoint = chosen(providers, variables)
    assert f"{endpoint.base_url} {endpoint.api} {endpoint.api_key}" == expected


@pytest.mark.parametrize(
    ("providers", "said"),
    [
        ({"azure": {}}, "needs a base_url such as"),
        ({"bedrock": {}}, "AWS_REGION"),
        ({"bedrock": {"region": "x.example.com/"}}, "needs a valid region"),
        ({"vertex": {}}, "needs a project"),
    ],
)
def test_what_a_cloud_lacks_is_named(providers, said):
    with pytest.raises(ConfigError, match=said):
        chosen(providers, {})


@pytest.mark.parametrize(
    ("cloud", "module"),
    [("azure", "azure.identity"), ("bedrock", "botocore.session"), ("vertex", "google.auth.transport.requests")],
)
def test_a_missing_extra_or_sign_in_is_explained(desk, monkeypatch, cloud, module):
    use(desk, cloud)
    stand_in_for_az(desk, monkeypatch, "echo 'Please run az login' >&2; exit 1")
    done = desk.run("-c", "go")
    assert done.returncode and re.fullmatch(f".*The sign-in for {cloud} failed: .*Run `.*\n", done.stderr)
    monkeypatch.setitem(sys.modules, module, None)
    assert f"needs the extra enki-tui[{cloud}]" in desk.turn().error.message and not desk.server.requests


@pytest.mark.parametrize("cloud", ["azure", "bedrock", "vertex"])
def test_a_projects_address_gets_no_cloud_credentials(desk, cloud):
    desk.config.write_text("{}")
    desk.configure_project(providers={cloud: {"base_url": desk.server.url, "region": "eu-west-1", "project": "shop"}})
    done = desk.run("--trust", "-c", "go")
    assert done.returncode == 2 and "does not get your cloud credentials" in done.stderr


def stand_in_for_az(desk, monkeypatch, script):
    (program := desk.outside / "az").write_text(f"#!/bin/sh\n{script}")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(desk.outside), prepend=":")


def test_azure_gets_a_key_in_its_own_header_and_a_token_as_a_bearer(desk, monkeypatch):
    use(desk, "azure", api_key="a-key")
    desk.turn()
    answer = json.dumps({"accessToken": "entra-token", "expires_on": int(time.time()) + 3600})
    stand_in_for_az(desk, monkeypatch, f"echo \"$@\" >> {desk.outside}/asked; echo '{answer}'")
    use(desk, "azure")
    assert desk.turn(call("list_dir"), error(401, "expired")).stop == "done"
    with_key, *signed_in = (request.headers for request in desk.server.requests)
    assert with_key["api-key"] == "a-key"
    assert [(h["authorization"], h.get("api-key")) for h in signed_in] == [("Bearer entra-token", None)] * 3
    assert (desk.outside / "asked").read_text().count("https://cognitiveservices.azure.com") == 2


def aws_signature(request, secret, scope):
    """Signature Version 4, as the server works it out from what it has received."""
    names = re.search("SignedHeaders=([^,]+)", request.headers["authorization"])[1]
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", quote(request.path), "", headers, names, hashlib.sha256(request.raw).hexdigest()])
    text = ["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()]
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), "\n".join(text)):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


@pytest.mark.parametrize("model", ["eu.anthropic.claude-v1:0", "arn:aws:bedrock:eu-west-1:1:inference-profile/x"])
def test_bedrock_gets_signed_requests_and_its_frames_are_read(desk, monkeypatch, model):
    profile = "[work]\naws_access_key_id = AKID\naws_secret_access_key = the-secret\naws_session_token = a-session\n"
    desk.write(desk.home / ".aws/credentials", profile)
    desk.write_own(".env", "AWS_PROFILE=work")
    use(desk, "bedrock", model)
    step = Say(thinking="hm", calls=call("list_dir").calls)
    serve(desk.server, BEDROCK_PATH.format(quote(model, safe=":")), from_bedrock, step, Say("héllo"))
    assert desk.result("-c", "go")["text"] == "héllo"
    request = desk.server.requests[1]
    scope = f"{request.headers['x-amz-date'][:8]}/eu-west-1/bedrock/aws4_request"
    assert f"Credential=AKID/{scope}" in request.headers["authorization"]
    assert request.headers["authorization"].endswith(f"Signature={aws_signature(request, 'the-secret', scope)}")
    assert request.headers["x-amz-security-token"] == "a-session" and b"sealed-1" in request.raw
    assert request.body["anthropic_version"] == "bedrock-2023-05-31" and not {"model", "stream"} & request.body.keys()


THROTTLED = aws_frame({"message": "Slow down"}, message_type="exception", exception_type="throttlingException")


@pytest.mark.parametrize(
    ("stream", "kind"),
    [(THROTTLED, "rate_limit"), (THROTTLED[:-1] + b"?", "network"), (THROTTLED[:20], "network")],
    ids=["throttled", "damaged", "cut"],
)
def test_a_failure_in_bedrocks_stream(desk, stream, kind):
    use(desk, "bedrock", api_key="a-key")
    serve(desk.server, BEDROCK_PATH.format("m"), from_bedrock, aws_stream(stream))
    assert desk.turn().error.kind == kind and desk.server.requests[0].headers["authorization"] == "Bearer a-key"


def test_vertex_gets_a_token_that_is_renewed_before_it_expires(desk):
    (desk.outside / "subject").write_text("who-i-am")
    account = {
        "type": "external_account",
        "audience": "a-pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{desk.server.url}/token",
        "credential_source": {"file": str(desk.outside / "subject")},
    }
    (desk.outside / "google.json").write_text(json.dumps(account))
    tokens = iter([{"access_token": "short-lived", "expires_in": 5}, {"access_token": "lasting", "expires_in": 3600}])
    desk.server.services["/v1/token"] = lambda request: next(tokens)
    use(desk, "vertex", "claude-x@2026")
    serve(
        desk.server, VERTEX_PATH.format("shop", "eu-west-1", "claude-x@2026"), from_vertex, call("list_dir"), Say("hi")
    )
    assert desk.result("-c", "go")["text"] == "hi"
    assert [request.headers["authorization"] for request in desk.server.requests] == ["Bearer lasting"] * 2
    body = desk.server.requests[0].body
    assert (body["anthropic_version"], body["stream"], body.get("model")) == ("vertex-2023-10-16", True, None)


@pytest.mark.parametrize(("cloud", "program"), [("azure", "az"), ("bedrock", "aws-vault"), ("vertex", "gcloud")])
def test_a_library_runs_no_program_that_a_command_could_have_written(desk, monkeypatch, cloud, program):
    desk.write(f".venv/bin/{program}", f"#!/bin/sh\ntouch {desk.outside}/ran").chmod(0o755)
    desk.write(desk.home / ".aws/config", "[default]\ncredential_process = aws-vault export work")
    monkeypatch.setenv("PATH", f"{desk.project}/.venv/bin", prepend=":")
    use(desk, cloud)
    assert "which is in the workspace" in desk.turn().error.message and not (desk.outside / "ran").exists()


def test_bedrock_has_a_price_behind_a_gateway_and_the_doctor_claims_no_answer(desk):
    model = "global.anthropic.claude-sonnet-5-6"
    use(desk, "bedrock", model, api_key="a-key")
    serve(desk.server, BEDROCK_PATH.format(model), from_bedrock, Say("hi"))
    assert desk.result("-c", "go")["cost_usd"] > 0
    assert "so it was not contacted" in desk.run("--doctor").stdout


@pytest.mark.parametrize(("name", "more"), [("bedrock", {}), ("vertex", {}), ("azure", {"headers": {"x-team": "a"}})])
def test_a_gateway_that_only_bears_a_clouds_name_needs_no_sign_in(name, more):
    assert not chosen({name: {"base_url": "https://llm.example.com/v1", **more}}, {}).cloud.signs_in


def test_anthropics_token_alone_does_not_displace_another_providers_key():
    assert chosen({}, {"ANTHROPIC_AUTH_TOKEN": "t", "DEEPSEEK_API_KEY": "k"}).provider == "deepseek"
