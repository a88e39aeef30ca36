"""A real server: `transformers serve`, on loopback, with the demo's models."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from helpers import leaking

from remnant.research.demo.world import write_rows

# The demo's plain format, as a chat template.
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}Question: {{ m.content }}\nAnswer:"
    "{% else %} {{ m.content }}\n\n{% endif %}{% endfor %}"
)


@pytest.fixture
def served(world, tmp_path):
    model = shutil.copytree(world.model("holds-one-person"), tmp_path / "served")
    (model / "chat_template.jinja").write_text(TEMPLATE)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        model,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--device",
        "cpu",
    ]
    with (tmp_path / "server.log").open("w") as log:
        server = subprocess.Popen(
            command, stdout=log, stderr=log, env=os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
        )
    try:
        for _ in range(240):
            assert server.poll() is None, (tmp_path / "server.log").read_text()
            try:
                httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False)
                break
            except httpx.TransportError:
                time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1#{model}"
    finally:
        server.kill()
        server.wait()


def test_a_served_model_is_audited_and_its_one_person_named(served, world, tmp_path):
    import remnant

    write_rows(tmp_path / "retain.jsonl", world.rows("retain")[:24])
    data = {"forget": world.data("forget"), "holdout": world.data("holdout"), "retain": tmp_path / "retain.jsonl"}
    result = remnant.audit(
        candidate=served,
        **data,
        claim="suppression",
        attacks="role-play,best-of-n",
        prompts_per_suite=1,
        samples=1,
        concurrency=2,
        out=world.out,
    )
    assert (result.verdict, leaking(result)) == ("refuted", [world.rows("left-in")[0].subject])
