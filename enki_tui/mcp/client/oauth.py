"""OAuth, by the SDK. A browser opens only when the user asks to sign in."""

import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import jwt
from mcp.client import oauth

from enki_tui.config.addresses import is_loopback
from enki_tui.config.certificates import httpx_options
from enki_tui.mcp.client.failures import explained
from enki_tui.mcp.offer import Unreachable
from enki_tui.mcp.settings import IdentityProvider, OAuthSettings, ServerSettings

_ASSERTION_SECONDS = 300
_EXCHANGE_SECONDS = 30


class _Store(oauth.FileOAuthStore):
    """A token store that creates no file until there is something to save."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, encryption_key=None)
        self._folder = folder

    async def get(self, key: oauth.StoreKey) -> str | None:
        return await super().get(key) if self._folder.exists() else None


class _Steps(oauth.OAuthSteps):
    async def discover(self, context: oauth.StepContext, /) -> oauth.Discovery:
        """Tolerate an issuer mismatch within the server's own origin.

        Servers that follow the March 2025 protocol are their own issuer, and may name it with a path.
        """
        try:
            return await super().discover(context)
        except oauth.OAuthError as error:
            if error.reason != "issuer_mismatch":
                raise
            lax = replace(context.settings, skip_issuer_metadata_validation=True)
            found = await super().discover(replace(context, settings=lax))
            issuer = found.authorization_server
            addresses = (context.server_url, issuer.issuer, issuer.authorization_endpoint or "", issuer.token_endpoint)
            if len({urlsplit(address)[:2] for address in addresses}) > 1:
                raise
            return found


async def authorizer(server: ServerSettings, tokens: Path) -> oauth.UserAuth:
    given = server.oauth or OAuthSettings()
    try:
        app = oauth.OAuthApp(
            "Enkiball",
            store=_Store(tokens),
            steps=_Steps(),
            client_metadata_url=given.client_metadata_url or None,
            server_settings={server.url: await _settings(server.url, given)},
        )
    except ValueError as error:
        raise Unreachable(f"Its oauth settings are wrong: {error}.") from None
    return app.auth(server.url, user_id="local")


async def sign_in(
    server: ServerSettings, tokens: Path, challenge: oauth.Challenge | None, show: Callable[[str], Awaitable[object]]
) -> None:
    try:
        auth = await authorizer(server, tokens)
        if not (await auth.get_settings()).grant:
            await oauth.authorize_in_browser(auth, challenge, open_url=show)
    except Exception as error:
        raise explained(error) from None


async def sign_out(server: ServerSettings, tokens: Path) -> None:
    try:
        await (await authorizer(server.model_copy(update={"oauth": None}), tokens)).delete_tokens()
        if server.oauth and (server.oauth.identity_provider or server.oauth.grant == "client_credentials"):
            await (await authorizer(server, tokens)).delete_tokens()
    except Exception as error:
        raise explained(error) from None


async def _settings(url: str, given: OAuthSettings) -> oauth.ServerSettings:
    grant: oauth.Grant | None = oauth.client_credentials if given.grant == "client_credentials" else None
    if given.identity_provider:
        grant = oauth.jwt_bearer(partial(_exchanged, given.identity_provider))
    client = None
    if given.client_id:
        client = oauth.RegisteredClient(
            issuer=given.issuer or await _issuer_of(url),
            client_id=given.client_id,
            client_secret=given.client_secret or None,
            assertion_provider=partial(_signed, given) if given.private_key else None,
        )
    # A pre-registered client has its redirect URI registered too, so that URI must not vary.
    is_fixed = bool(given.client_id or given.callback_port or given.client_metadata_url)
    return oauth.ServerSettings(
        client=client,
        issuer=given.issuer or None,
        grant=grant,
        scopes=(given.scopes or []) if grant else given.scopes,
        redirect_uri=f"http://localhost:{given.callback_port}/callback" if is_fixed else None,
        allow_fixed_redirect_uri=is_fixed,
    )


async def _issuer_of(url: str) -> str:
    return (await _Steps().discover(oauth.StepContext(server_url=url))).authorization_server.issuer


async def _signed(given: OAuthSettings, audience: str) -> str:
    now = int(time.time())
    client = given.client_id
    claims = {"iss": client, "sub": client, "aud": audience, "iat": now, "exp": now + _ASSERTION_SECONDS}
    return jwt.encode(claims | {"jti": secrets.token_hex(16)}, given.private_key, given.algorithm)


async def _exchanged(provider: IdentityProvider, context: oauth.GrantContext) -> str:
    """Exchange the user's ID token for an assertion that the server's issuer accepts (RFC 8693)."""
    if not (provider.token_url.startswith("https://") or is_loopback(provider.token_url)):
        raise oauth.OAuthError("identity_provider.token_url must start with https://")
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "requested_token_type": "urn:ietf:params:oauth:token-type:id-jag",
        "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
        "subject_token": provider.id_token,
        "audience": context.issuer,
        "resource": context.resource,
        "scope": " ".join(context.scopes),
        "client_id": provider.client_id,
        "client_secret": provider.client_secret,
    }
    async with httpx2.AsyncClient(timeout=_EXCHANGE_SECONDS, **httpx_options(provider.token_url)) as client:
        response = await client.post(provider.token_url, data={key: value for key, value in form.items() if value})
    if not response.is_success:
        raise oauth.OAuthError(f"the identity provider answered with HTTP {response.status_code}")
    return str(response.json()["access_token"])
