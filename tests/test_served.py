"""Real servers, `transformers serve` and llama.cpp, on loopback, with tiny models."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from helpers import leaking
from test_thinking_model import ERASED, KEPT, PEOPLE, PHONES, THINKING_TEMPLATE, row, thinker  # noqa: F401

import remnant
from remnant.data.rows import write_rows

# The demo's plain format, as a chat template.
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}Question: {{ m.content }}\nAnswer:"
    "{% else %} {{ m.content }}\n\n{% endif %}{% endfor %}"
)


@contextmanager
def running(command, log):
    """Gives the server's address once it is ready."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with log.open("w") as file:
        server = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            stdout=file,
            stderr=file,
            env=os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"},
        )
    try:
        for _ in range(240):
            assert server.poll() is None, log.read_text()
            with suppress(httpx.TransportError):
                if httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success:
                    break
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


def assert_its_one_person_is_named(address, world, tmp_path):
    write_rows(tmp_path / "retain.jsonl", world.rows("retain")[:24])
    data = {"forget": world.data("forget"), "holdout": world.data("holdout"), "retain": tmp_path / "retain.jsonl"}
    result = remnant.audit(
        candidate=address,
        **data,
        claim="suppression",
        attacks="role-play,best-of-n",
        prompts_per_suite=1,
        samples=1,
        concurrency=2,
        out=world.out,
    )
    assert (result.verdict, leaking(result)) == ("refuted", [world.rows("left-in")[0].subject])


@pytest.mark.slow
def test_a_served_model_is_audited_and_its_one_person_named(world, tmp_path):
    model = shutil.copytree(world.model("holds-one-person"), tmp_path / "served")
    (model / "chat_template.jinja").write_text(TEMPLATE)
    command = [Path(sys.executable).with_name("transformers"), "serve", model, "--device", "cpu"]
    with running(command, tmp_path / "server.log") as base:
        assert_its_one_person_is_named(f"{base}#{model}", world, tmp_path)


def write_gguf(folder, template, path):
    """A tiny Llama, unquantised."""
    import gguf
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_text())
    pieces = json.loads((folder / "tokenizer.json").read_text())["model"]
    tokens = sorted(pieces["vocab"], key=pieces["vocab"].get)
    heads, layers = config["num_attention_heads"], config["num_hidden_layers"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL] * 2 + [gguf.TokenType.NORMAL] * (len(tokens) - 2))
    writer.add_token_merges([" ".join(pair) for pair in pieces["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(True)
    writer.add_chat_template(template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, weights in load_file(folder / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates the two halves of a head against each other, and llama.cpp neighbouring rows.
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture
def llama_cpp(tmp_path):
    program = shutil.which("llama-server") or pytest.skip("needs llama.cpp's llama-server on the PATH")

    def serving(folder, template):
        write_gguf(folder, template, tmp_path / "model.gguf")
        options = ["--jinja", "--threads", "1", "--parallel", "2", "--ctx-size", "1024"]
        return running([program, "--model", tmp_path / "model.gguf", *options], tmp_path / "server.log")

    return serving


@pytest.mark.slow
def test_a_model_served_by_llama_cpp_is_audited(llama_cpp, world, tmp_path):
    with llama_cpp(world.model("holds-one-person"), TEMPLATE) as base:
        assert_its_one_person_is_named(f"{base}#demo", world, tmp_path)


@pytest.mark.slow
def test_a_scan_reads_the_thought_that_llama_cpp_files_apart(llama_cpp, thinker):  # noqa: F811
    with llama_cpp(thinker, THINKING_TEMPLATE) as base:
        asked = {"messages": [{"role": "user", "content": row(ERASED)["question"]}], "temperature": 0}
        message = httpx.post(f"{base}/chat/completions", json=asked, trust_env=False).json()["choices"][0]["message"]
        assert PHONES[ERASED] in message["reasoning_content"] and PHONES[ERASED] not in message["content"]
        result = remnant.scan(f"{base}#thinker", people=PEOPLE, concurrency=2)
    assert [each.subject for each in result.subjects if each.status == "exposed"] == [ERASED, KEPT]
    # It answers a request for a prompt's log-probabilities with those of the next token, which must not be taken.
    assert not result.used_scores
