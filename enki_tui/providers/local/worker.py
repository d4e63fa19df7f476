"""A script that does one job for server.py: it reads the job from stdin, and answers in JSON lines on stdout."""

import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

_USUAL_QUANTISATION = "Q4_K_M"
_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+)(?::(?P<quantisation>[\w.-]+)|/(?P<file>.+\.gguf))?")


class Refused(Exception):
    """The job cannot be done. The message is shown to the user."""


def main() -> None:
    job = json.loads(sys.stdin.readline())
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What libraries print must not mix with the answers.
    lifeline = threading.Thread(target=_exit_with_parent)
    lifeline.start()

    def answer(**fields: Any) -> None:
        print(json.dumps(fields), file=answers)

    try:
        path = _on_disk(job["source"])
        if job["job"] == "serve":
            server = _serve(path, job)
            answer(address=server.listening_address)
        elif path:
            answer(path=str(path))
        else:
            _from_hub(job["source"], answer, download=job["job"] == "download")
    except Refused as refusal:
        answer(error=str(refusal))
    except Exception as error:
        reason = " ".join(str(error).split())[:300]
        answer(error=f"Cannot {job['job']} {job['source']}: {reason}", see_log=job["job"] == "serve")
    lifeline.join()


def _exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def _on_disk(source: str) -> Path | None:
    path = Path(source).expanduser()
    hub = _HUB_NAME.fullmatch(source)
    if path.is_file():
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise Refused(f"{source} is not a GGUF file.")
        return path
    if not hub or hub["repository"].endswith(".gguf"):
        raise Refused(f"{source} is neither a file nor a hub name such as OWNER/REPOSITORY[:Q4_K_M].")
    from huggingface_hub import constants

    snapshots = Path(constants.HF_HUB_CACHE, f"models--{hub['repository'].replace('/', '--')}", "snapshots")
    files = {
        "/".join(file.relative_to(snapshots).parts[1:]): file for file in snapshots.rglob("*.gguf") if file.exists()
    }
    name = _chosen(files, hub)
    return files[name] if name else None


def _chosen(names: Iterable[str], hub: re.Match[str]) -> str | None:
    whole = sorted(name for name in names if name.endswith(".gguf") and not re.search(r"mmproj|-\d+-of-\d+\.", name))
    if hub["file"]:
        return hub["file"] if hub["file"] in whole else None
    wanted = [name for name in whole if (hub["quantisation"] or _USUAL_QUANTISATION).lower() in name.lower()]
    if wanted:
        return min(wanted, key=len)
    return whole[0] if len(whole) == 1 and not hub["quantisation"] else None


def _from_hub(source: str, answer: Callable[..., None], *, download: bool) -> None:
    import huggingface_hub
    from tqdm import tqdm

    hub = _HUB_NAME.fullmatch(source)
    assert hub
    listing = huggingface_hub.model_info(hub["repository"], files_metadata=True, timeout=20).siblings or []
    sizes = {file.rfilename: file.size for file in listing}
    name = _chosen(sizes, hub)
    if name is None:
        others = ", ".join(name for name in sizes if name.endswith(".gguf"))[:300]
        raise Refused(f"{hub['repository']} has no such single-file GGUF model. It has: {others or 'no GGUF file'}.")
    if not download:
        return answer(name=f"{hub['repository']}/{name}", size=sizes[name])

    class Progress(tqdm):  # type: ignore[type-arg]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            options["disable"] = False
            super().__init__(*arguments, **options)

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            answer(bytes=int(self.n))

    return answer(path=huggingface_hub.hf_hub_download(hub["repository"], name, tqdm_class=Progress))


def _serve(path: Path | None, job: dict[str, Any]) -> Any:
    if path is None:
        raise Refused(
            f"{job['source']} is not downloaded yet. Run `enkiball --local {job['source']}` once to confirm that."
        )
    try:
        import xllamacpp
    except ImportError as error:
        if "libgomp" not in str(error):
            raise
        cure = "sudo apt install libgomp1 (with dnf, libgomp)"
        raise Refused(f"Cannot serve {job['source']} without the OpenMP library: {cure}.") from None

    parameters = xllamacpp.CommonParams()
    parameters.model.path = str(path)
    parameters.hostnames = ["127.0.0.1"]
    parameters.port = 0
    parameters.api_keys = [job["key"]]
    parameters.n_ctx = job["window"]
    parameters.n_parallel = 1
    parameters.ui = False
    parameters.verbosity = 1
    return xllamacpp.Server(parameters)


if __name__ == "__main__":
    main()
