"""Turns texts into vectors, at a provider or on this machine."""

import asyncio
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from enki_tui.core.errors import ConfigError
from enki_tui.core.text import one_line
from enki_tui.providers.model import ProviderModel

_LOCAL_MODEL = "Xenova/all-MiniLM-L6-v2"  # The ONNX form of sentence-transformers/all-MiniLM-L6-v2.
_LOCAL_FILES = ("onnx/model.onnx", "config.json", "tokenizer_config.json", "special_tokens_map.json", "tokenizer.json")


class Embedder(Protocol):
    """Anything that turns texts into embedding vectors."""

    @property
    def name(self) -> str:
        """The model's name. Only vectors from the same model can be compared."""

    async def embed(self, texts: Sequence[str]) -> list[list[float]]: ...


@dataclass
class ProviderEmbedder:
    """Gets embeddings from a provider's API."""

    model: ProviderModel

    @property
    def name(self) -> str:
        return self.model.name

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return await self.model.transport.with_sdk(lambda sdk: sdk.embed(self.model.endpoint.model, texts))


class LocalEmbedder:
    """Computes embeddings on this machine, with a small model that is downloaded on first use."""

    name = _LOCAL_MODEL

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        try:
            model = await asyncio.shield(asyncio.wrap_future(_loading()))
        except ImportError:
            raise ConfigError("The local embedder is not installed: it comes with enki-tui[embed].") from None
        except Exception as error:
            _loading.cache_clear()
            raise ConfigError(f"{_LOCAL_MODEL} cannot be loaded: {one_line(str(error), 200)}") from None
        return await asyncio.to_thread(lambda: [vector.tolist() for vector in model.embed(texts)])


@cache
def _loading() -> Future[Any]:
    """Load the model on a daemon thread, so that the first download of 90 MB does not delay an exit."""
    loaded: Future[Any] = Future()

    def load() -> None:
        try:
            loaded.set_result(_load())
        except Exception as error:
            loaded.set_exception(error)

    threading.Thread(target=load, daemon=True).start()
    return loaded


def _load() -> Any:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    if all(known["model"] != _LOCAL_MODEL for known in TextEmbedding.list_supported_models()):
        TextEmbedding.add_custom_model(_LOCAL_MODEL, PoolingType.MEAN, True, ModelSource(hf=_LOCAL_MODEL), dim=384)
    # Download the files here, since fastembed would mistake an interrupted download for a complete one.
    for name in _LOCAL_FILES:
        cached = try_to_load_from_cache(_LOCAL_MODEL, name)
        folder = str(Path(cached if isinstance(cached, str) else hf_hub_download(_LOCAL_MODEL, name)).parent)
    return TextEmbedding(_LOCAL_MODEL, cache_dir=folder, specific_model_path=folder)
