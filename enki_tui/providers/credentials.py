"""Credentials that are fetched and expire: from api_key_command, or through a cloud vendor's library."""

import asyncio
import contextlib
import importlib
import logging
import math
import shlex
import shutil
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC
from functools import partial
from typing import Any

from enki_tui.config.clouds import Cloud
from enki_tui.config.endpoints import Endpoint
from enki_tui.config.secrets import FETCHED_KEYS, scrubbed
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import one_line
from enki_tui.providers.errors import ProviderError
from enki_tui.providers.key_command import KeyCommandFailed, is_in_workspace, key_from
from enki_tui.providers.route import key_headers

_RENEWED_EARLY_SECONDS = 120
_LIBRARIES = {"azure": "azure.identity", "bedrock": "botocore.session", "vertex": "google.auth.transport.requests"}
_WAYS_TO_SIGN_IN = {
    "azure": "Run `az login`, or set AZURE_OPENAI_API_KEY.",
    "bedrock": "Run `aws sso login` or `aws configure`, or set AWS_BEARER_TOKEN_BEDROCK.",
    "vertex": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
}


class Credentials(ABC):
    """Authorises the requests to one endpoint."""

    advice: str  # For when the provider refuses them.

    @abstractmethod
    async def headers(self, method: str, url: str, body: bytes) -> dict[str, str]: ...

    @abstractmethod
    def forget(self, refused: dict[str, str]) -> None:
        """Have the next request fetch new ones, unless that has happened since these headers were made."""

    async def current_headers(self, method: str, url: str, body: bytes) -> dict[str, str]:
        """For after a first fetch has worked. A renewal that fails may pass, as when the network is still down."""
        try:
            return await self.headers(method, url, body)
        except (KeyCommandFailed, ProviderError) as error:
            what = error.what_happened if isinstance(error, ProviderError) else str(error)
            # The countdown to the next try shows only what happened, and the user can end the wait by signing in.
            what = f"The credentials could not be renewed. {self.advice} {what}"
            raise ProviderError("network", what, advice="Try again once that is fixed.") from None


async def credentials_for(endpoint: Endpoint) -> Credentials | None:
    """None if the endpoint has a fixed key, or needs none."""
    cloud = endpoint.cloud
    # Bedrock's streams need the library too, and that is better said before a reply is paid for.
    streams_as_aws = cloud and cloud.name == "bedrock" and cloud.has_own_form and not endpoint.api_is_guessed
    if cloud and (cloud.signs_in or streams_as_aws):
        await _load_library(endpoint, cloud)
    if command := endpoint.key_command:

        async def from_command() -> tuple[str, float]:
            return await key_from(command), math.inf

        return _Token(endpoint, from_command, f"Check what {command.setting} prints.")
    if not (cloud and cloud.signs_in):
        return None
    if cloud.name == "bedrock":
        return _AwsSignature(cloud)
    fetch = _azure_token if cloud.name == "azure" else _google_token
    advice = f"Check that your account may use this model. {_WAYS_TO_SIGN_IN[cloud.name]}"
    return _Token(endpoint, partial(asyncio.to_thread, fetch, cloud), advice)


async def _load_library(endpoint: Endpoint, cloud: Cloud) -> None:
    module = _LIBRARIES[cloud.name]
    try:
        await asyncio.to_thread(importlib.import_module, module)
    except ImportError:
        otherwise = "" if cloud.name == "bedrock" and not endpoint.api_is_guessed else ", or an api_key"
        raise ConfigError(f"providers.{endpoint.provider} needs the extra enki-tui[{cloud.name}]{otherwise}.") from None
    # Without a handler, the library's warnings would be printed over the screen.
    logger = logging.getLogger(module.partition(".")[0])
    if not logger.handlers:
        logger.addHandler(logging.NullHandler())
    warnings.filterwarnings("ignore", module=r"google\.auth")


class _Token(Credentials):
    """A key that is kept until it expires or is refused. `fetch` gives it with the time at which it expires."""

    def __init__(self, endpoint: Endpoint, fetch: Callable[[], Awaitable[tuple[str, float]]], advice: str) -> None:
        self.advice = advice
        self._endpoint = endpoint
        self._fetch = fetch
        self._headers: dict[str, str] = {}
        self._expires = 0.0
        self._fetching = asyncio.Lock()

    async def headers(self, method: str, url: str, body: bytes) -> dict[str, str]:
        async with self._fetching:
            if time.time() > self._expires - _RENEWED_EARLY_SECONDS:
                key, self._expires = await self._fetch()
                FETCHED_KEYS.append(key)
                self._headers = key_headers(self._endpoint, key)
            return self._headers

    def forget(self, refused: dict[str, str]) -> None:
        if refused is self._headers:
            self._expires = 0


def _azure_token(cloud: Cloud) -> tuple[str, float]:
    from azure.identity import DefaultAzureCredential

    _check_programs(cloud, "az", "azd", "pwsh")
    with _signing_in("azure"), DefaultAzureCredential() as credential:
        token = credential.get_token("https://cognitiveservices.azure.com/.default")
    return token.token, token.expires_on


def _google_token(cloud: Cloud) -> tuple[str, float]:
    import google.auth
    from google.auth.transport.requests import Request

    _check_programs(cloud, "gcloud")
    with _signing_in("vertex"):
        found: Any = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])[0]
        found.refresh(Request())
    return found.token, found.expiry.replace(tzinfo=UTC).timestamp() if found.expiry else math.inf


class _AwsSignature(Credentials):
    """Signs each request. botocore renews temporary credentials by itself before they expire."""

    advice = f"Check that your account may use this model. {_WAYS_TO_SIGN_IN['bedrock']}"

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._session: Any = None

    async def headers(self, method: str, url: str, body: bytes) -> dict[str, str]:
        return await asyncio.to_thread(self._signed, method, url, body)

    def forget(self, refused: dict[str, str]) -> None:
        self._session = None

    def _signed(self, method: str, url: str, body: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session

        with _signing_in("bedrock"):
            session = self._session = self._session or Session(profile=self._cloud.profile or None)
            _check_programs(self._cloud, *shlex.split(session.get_scoped_config().get("credential_process", ""))[:1])
            found = session.get_credentials()
            if found is None:
                raise NoCredentialsError
            frozen = found.get_frozen_credentials()
            request = AWSRequest(method, url, data=body)
            SigV4Auth(frozen, "bedrock", self._cloud.region).add_auth(request)
        FETCHED_KEYS.extend(key for key in (frozen.secret_key, frozen.token) if key and key not in FETCHED_KEYS)
        return {name.lower(): value for name, value in request.headers.items()}


def _check_programs(cloud: Cloud, *names: str) -> None:
    """The library may run these on the host, from a PATH that holds the project's virtualenv, where commands write."""
    for program in filter(None, map(shutil.which, names)):
        if is_in_workspace(program, cloud.workspace):
            raise ConfigError(f"The sign-in for {cloud.name} would run {program}, which is in the workspace.")


@contextlib.contextmanager
def _signing_in(cloud: str) -> Iterator[None]:
    """These libraries fail in many types, those of their HTTP clients and of JSON among them."""
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        reason = one_line(scrubbed(str(error), FETCHED_KEYS), 400)
        raise ProviderError(
            "auth", f"The sign-in for {cloud} failed: {reason}", advice=_WAYS_TO_SIGN_IN[cloud]
        ) from None
