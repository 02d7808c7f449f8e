"""Serves a GGUF model on loopback. It runs as a child, so its memory and its crashes are its own.

It reads one line of settings, prints its address, and lasts until its input is closed.
"""

import json
import os
import sys
from pathlib import Path

IDLE = 600
"""Seconds without a request after which the weights leave memory."""


def fetch(name: str) -> str:
    """The path of a model that is named by its path, or as `owner/repository/file.gguf`."""
    path = Path(name).expanduser()
    if path.is_file():
        return str(path)
    if path.is_absolute() or name.count("/") < 2:
        raise FileNotFoundError(f"no such file: {name}")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    owner, repository, file = name.split("/", 2)
    cached = try_to_load_from_cache(f"{owner}/{repository}", file)
    return (
        cached if isinstance(cached, str) else str(hf_hub_download(f"{owner}/{repository}", file))
    )


def serve(name: str, key: str, window: int, template: str) -> None:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = fetch(name)
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [key]
    params.n_ctx, params.n_parallel, params.cache_ram_mib = window, 1, 0
    params.use_jinja, params.ui, params.verbosity = True, False, 1
    params.enable_reasoning = 0  # On a processor, thinking would take minutes.
    params.sleep_idle_seconds = IDLE
    if template:
        params.chat_template = Path(template).expanduser().read_text(encoding="utf-8-sig")
    server = xllamacpp.Server(params)
    print(server.listening_address, flush=True)
    sys.stdin.read()
    os._exit(0)  # An orderly stop would wait for the reply in hand.


if __name__ == "__main__":
    serve(**json.loads(sys.stdin.readline()))
