"""What the official conformance suite runs: the library, set up as a user would for each scenario."""

import json
import os
import sys
import tempfile
import threading
import urllib.request
from pathlib import Path

from enkiball import Enkiball

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
GIVEN = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))


def oauth_settings():
    names = {"client_id": "client_id", "client_secret": "client_secret"}
    names |= {"private_key_pem": "private_key", "signing_algorithm": "algorithm"}
    oauth = {ours: GIVEN[theirs] for theirs, ours in names.items() if theirs in GIVEN}
    if "client-credentials" in SCENARIO:
        oauth["grant"] = "client_credentials"
    if "cimd" in SCENARIO:
        oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    if "idp_id_token" in GIVEN:
        names = {"token_url": "idp_token_endpoint", "client_id": "idp_client_id", "id_token": "idp_id_token"}
        oauth["identity_provider"] = {ours: GIVEN[theirs] for ours, theirs in names.items()}
    return oauth


def browse(url):
    threading.Thread(target=urllib.request.urlopen, args=(url,), daemon=True).start()


def main(folder):
    os.environ["XDG_CONFIG_HOME"] = os.environ["XDG_CACHE_HOME"] = folder
    server = {"type": "streamable-http", "url": sys.argv[-1], "oauth": oauth_settings()}
    unused = {"base_url": "http://model.invalid", "models": {"m": {}}}
    (config := Path(folder, "enki.json")).write_text(
        json.dumps({"providers": {"p": unused}, "mcp": {"servers": {"s": server}}})
    )
    with Enkiball(config, auto_start_mcp=False) as agent:
        agent.mcp.on_elicitation(lambda form: {})
        print(report := agent.mcp.start("s"))
        if "/mcp login" in report[1]:
            print(agent.mcp.sign_in("s", browse))
        for name in (tool["function"]["name"] for tool in agent.mcp.get_tools()):
            print(result := agent.mcp.call_tool(name, {"a": 2, "b": 3} if "add" in name else {}))
            if "/mcp login" in str(result):
                print(agent.mcp.sign_in("s", browse), agent.mcp.call_tool(name))
        print(*agent.mcp.log("s"), sep="\n")


with tempfile.TemporaryDirectory() as temporary:
    main(temporary)
