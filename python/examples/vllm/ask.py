"""Sends a prompt through a vLLM prefill server and a decoder, as a router does, and prints the answer."""

import argparse
import json
import sys
import time
import uuid
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def await_server(url: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while True:
        try:
            urlopen(f"{url}/health", timeout=10).close()
            return
        except OSError as error:
            if time.monotonic() > deadline:
                sys.exit(f"{url} has not started in {seconds:g} s: {error}")
            time.sleep(1)


def complete(url: str, body: dict[str, Any]) -> Any:
    request = Request(f"{url}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        with urlopen(request, timeout=600) as reply:
            return json.load(reply)
    except HTTPError as error:
        sys.exit(f"{url} answered {error.code}: {error.read().decode()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("prompt")
    parser.add_argument("--prefill", default="http://127.0.0.1:8100", help="the prefill server")
    parser.add_argument("--decoder", default="http://127.0.0.1:8200", help="the decoder")
    parser.add_argument("--wait", type=float, default=600, help="how many seconds each server may take to start")
    options = parser.parse_args()
    await_server(options.prefill, options.wait)
    await_server(options.decoder, options.wait)

    # The push connector pairs the two requests by their ID.
    body = {"prompt": options.prompt, "temperature": 0, "request_id": uuid.uuid4().hex, "return_token_ids": True}
    # The prefill server computes the prompt's KV cache, keeps it, and says where it is.
    kept = complete(options.prefill, body | {"max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}})
    # The decoder takes it from there.
    reply = complete(options.decoder, body | {"max_tokens": 16, "kv_transfer_params": kept["kv_transfer_params"]})
    print("Answer:", json.dumps(reply["choices"][0]["text"], ensure_ascii=False))
    print("Tokens:", reply["choices"][0]["token_ids"])


if __name__ == "__main__":
    main()
