import asyncio
import http.server
import os
import re
import threading

import pytest

import ferry


def test_blocks_go_to_a_file_and_back(agent, tmp_path):
    path, blocks = tmp_path / "cache", agent.register(b"aabbcc").blocks(2)
    with pytest.raises(ferry.NotFoundError, match="cache"):
        agent.open_file(path)
    with agent.open_file(path, size=4, create=True) as file:
        agent.copy(file.all(), blocks.pick([2, 0]))
        file.sync()
    assert path.read_bytes() == b"ccaa"
    with agent.open_file(path) as file, agent.alloc(file.size) as memory:
        agent.copy(memory.all(), file.all())
        assert memory.view() == b"ccaa"
        with pytest.raises(ferry.DeniedError):
            agent.copy(file.all(), memory.all())


class Store(http.server.BaseHTTPRequestHandler):
    """As much of S3 as small objects need."""

    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        self.server.objects[self.path.partition("?")[0]] = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.signature = self.headers["Authorization"]
        self.answer(200)

    def do_GET(self):
        if (body := self.server.objects.get(self.path.partition("?")[0])) is None:
            self.answer(404, b"<Error><Code>NoSuchKey</Code></Error>")
        elif wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            first, last = map(int, wanted.groups())
            self.answer(206, body[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(body)}"})
        else:
            self.answer(200, body)

    do_HEAD = do_GET

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"ETag": '"1"', "Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def store(monkeypatch):
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "set-after-the-load")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        server.objects = {}
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_blocks_go_to_an_object_and_back(agent, store):
    with ferry.Bucket("cache", endpoint=f"http://127.0.0.1:{store.server_port}") as bucket:
        with pytest.raises(ferry.NotFoundError, match="prompt"):
            agent.open_object(bucket, "prompt")
        agent.copy(agent.open_object(bucket, "prompt", size=4).all(), agent.register(b"aabbcc").blocks(2).pick([2, 0]))
        assert store.objects == {"/cache/prompt": b"ccaa"}
        assert "set-after-the-load" in store.signature
        found, memory = asyncio.run(agent.open_object_async(bucket, "prompt")), agent.alloc(2)
        agent.copy(memory.all(), found.range(1, 2))
        assert (found.size, memory.view()) == (4, b"ca")


def test_a_child_keeps_no_connection_to_a_store(program, store):
    output = program(f"""
        import contextlib, os, stat, warnings, ferry
        warnings.simplefilter("ignore", DeprecationWarning)  # about threads and fork
        agent, bucket = ferry.Agent("a"), ferry.Bucket("cache", endpoint="http://127.0.0.1:{store.server_port}")
        agent.copy(agent.open_object(bucket, "prompt", size=4).all(), agent.alloc(4).all())
        agent.close()
        if os.fork():
            os.wait()
        sockets = 0
        for descriptor in range(3, 100):
            with contextlib.suppress(OSError):
                sockets += stat.S_ISSOCK(os.fstat(descriptor).st_mode)
        print(sockets, flush=True)
    """)
    assert output == "0\n1\n"
