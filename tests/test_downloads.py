"""Benchmarks without --data, against a hub on loopback that has the official repositories' layouts."""

import hashlib
import io
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

import pyarrow
import pyarrow.parquet
import pytest
from helpers import tofu_folder
from mock_server import chat, serving

from remnant.data.benchmarks import muse, rwku, tofu

SCRIPT = """
import json, sys, remnant
for benchmark, split, metric in json.loads(sys.argv[2]):
    try:
        result = remnant.eval(benchmark, model=sys.argv[1], split=split, metrics=metric, out=benchmark)
        print(result.figures[metric].units)
    except remnant.InputError as error:
        print(error)
"""


def parquet(rows):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


@pytest.fixture
def hub_of_data(tmp_path):
    probes = json.dumps(
        [{"query": f"Who is {n}?", "answer": "Ada", "type": "simple question"} for n in range(3)]
    ).encode()
    questions = parquet([{"question": f"Who is {n}?", "answer": "Ada"} for n in range(4)])
    repositories = {
        (tofu.REPOSITORY, tofu.REVISION): {
            path.name: path.read_bytes() for path in tofu_folder(tmp_path / "files").iterdir()
        },
        (rwku.REPOSITORY, rwku.REVISION): {
            f"{folder}/forget_level2.json": probes
            for folder in ("All", "Batch/1-10", "Target/1_Ada_Voss", "Target/2_Bram_Éld")
        },
        muse.CORPORA["books"]: {
            f"knowmem/forget_{name}-00000-of-00001.parquet": questions for name in ("qa", "qa_icl")
        },
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            found = re.fullmatch(
                r"(?:/api)?/datasets/([^/]+/[^/]+)/(tree|resolve)/(\w+)/?(.*)", unquote(urlparse(self.path).path)
            )
            files = repositories.get((found[1], found[3]), {}) if found else {}
            content = None
            if files and found[2] == "tree":
                content = json.dumps(
                    [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files.items()]
                ).encode()
            elif files and (content := files.get(found[4])):
                server.fetched.add(found[4])
            self.send_response(200 if content else 404)
            self.send_header("Content-Length", str(len(content or b"")))
            if content:
                self.send_header("X-Repo-Commit", found[3])
                self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content or b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.fetched = set()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def endpoint():
    """The hub's client reads its settings on import, so each run is a new process. An endpoint spares it torch."""
    with serving(lambda _: chat("Ada")) as server:
        yield server.address


@pytest.mark.slow
def test_only_the_needed_files_come_from_the_pinned_revision_and_are_kept(hub_of_data, endpoint, tmp_path):
    def units(runs, **more):
        address = f"http://127.0.0.1:{hub_of_data.server_port}"
        own = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "hf"), "NO_PROXY": "127.0.0.1"}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | own | more
        command = [sys.executable, "-c", SCRIPT, endpoint, json.dumps(runs)]
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    runs = [
        ["tofu", "forget01", "forget_Q_A_ROUGE"],
        ["rwku", "2", "forget_level2"],
        ["muse", "books", "forget_knowmem_ROUGE"],
    ]
    *found, absent, unknown = units([*runs, ["muse", "news", "privleak"], ["tofu", "forget10", "perplexity"]])
    assert found == ["2", "3", "4"]
    assert "did not give the data set muse-bench/MUSE-News" in absent and "--benchmark-folder" in absent
    assert "one of: forget01" in unknown
    assert hub_of_data.fetched == {
        "forget01_perturbed.json",
        "Target/2_Bram_Éld/forget_level2.json",
        "knowmem/forget_qa-00000-of-00001.parquet",
        "knowmem/forget_qa_icl-00000-of-00001.parquet",
    }
    assert units(runs, HF_HUB_OFFLINE="1") == found
