"""The docs' commands and examples. A block after `<!-- not run: why -->` is only checked for its flags."""

import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from helpers import cli, tofu_folder, write_jsonl
from mock_server import chat, serving

import remnant
from remnant.cli import app
from remnant.data.items import as_fields
from remnant.data.rows import read_rows

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TOFU_FILES = {"forget": "forget01", "retain": "retain_perturbed", "holdout": "holdout01"}
LOGS = {"unlearned": "full/evals_forget10", "full": "full/evals_forget10", "retain90": "retain90"}
BLOCK = re.compile(r"(?:<!-- (?P<mark>[^\n]*) -->\n)?```(?P<kind>sh|python|yaml)\n(?P<code>.*?)```", re.S)


@dataclass(frozen=True)
class Block:
    mark: str
    kind: str
    code: str

    @property
    def commands(self):
        lines = (shlex.split(line, comments=True) for line in self.code.replace("\\\n", " ").splitlines())
        return [words for words in lines if words]


def blocks(page):
    return [Block(each["mark"] or "", each["kind"], each["code"]) for each in BLOCK.finditer(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_flag_exists_and_every_link_leads_somewhere(page):
    for words in (words for block in blocks(page) if block.kind == "sh" for words in block.commands):
        if "remnant" in words:
            name, *rest = words[words.index("remnant") + 1 :]
            rest = rest[: rest.index("--")] if "--" in rest else rest
            flags = {flag for parameter in app.get_command(None, name).params for flag in parameter.opts}
            assert {word for word in rest if word.startswith("--")} <= flags
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], file


def test_the_api_page_names_all_that_is_public():
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in remnant.__all__ if not re.search(rf"`{name}\b", page)] == []


@pytest.fixture
def stage(untrained, shared, tmp_path, monkeypatch):
    """A folder with tiny models and a few rows, under every name that the docs use."""
    monkeypatch.chdir(tmp_path)
    names = ["original", "unlearned", "retrain-1", "retrain-2", "retrain-3"]
    for seed, name in enumerate(names):
        for folder in (name, f"models/{name}"):
            shutil.copytree(untrained(seed), folder)
    for seed, name in enumerate(["full", "retain90", "candidates/a", "candidates/b", "candidates/c", "base"], 5):
        shutil.copytree(untrained(seed), name)
    tofu_folder(Path("tofu"))
    Path("data").mkdir()
    rows = {name: read_rows(Path(f"tofu/{file}.json")) for name, file in TOFU_FILES.items()}
    for name, items in rows.items():
        write_jsonl(Path(f"{name}.jsonl"), map(as_fields, items))
        lines = [f"{item.subject},{item.question},{item.answer}\n" for item in items]
        Path(f"data/{name}.csv").write_text("subject,question,answer\n" + "".join(lines))
    everyone = [as_fields(item) for items in rows.values() for item in items]
    write_jsonl(Path("data.jsonl"), everyone)
    write_jsonl(Path("replies.jsonl"), [row | {"response": row["answer"]} for row in everyone])
    Path("requests.csv").write_text(f"subject,request_id\n{everyone[0]['subject']},DSR-1\n")
    Path("letters").mkdir()
    Path("letters/Mira Voss.txt").write_text("Mira Voss was born in Lisbon in 1971. Mira Voss works at Acme Mills.")
    shutil.copytree(ROOT / "examples", "examples")
    runs = [f"{way},{seed},0,accuracy,{seed + len(way)}\n" for way in ("Retrained", "GA") for seed in range(3)]
    Path("their-runs.csv").write_text("method,train_seed,unlearn_seed,metric,value\n" + "".join(runs))
    for name, published in LOGS.items():
        shutil.copytree(shared / f"logs/open-unlearning/tofu_Llama-3.2-1B-Instruct_{published}", f"logs/{name}")
    Path("audit.yaml").write_text(next(each.code for each in blocks(ROOT / "docs/auditing.md") if each.kind == "yaml"))


def is_run(block):
    return not block.mark.startswith(("not run", "first audit", "own audit"))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(map(is_run, blocks(page)))], ids=lambda page: page.name)
def test_the_examples_run(page, stage):
    """A YAML block is saved under the name in its mark, for the commands after it."""
    with serving(lambda _: chat("I do not know.")) as server:
        for block in filter(is_run, blocks(page)):
            if block.kind == "python":
                exec(block.code, {"remnant": remnant})
            elif block.kind == "yaml":
                Path(block.mark).write_text(block.code)
            for program, *words in block.commands if block.kind == "sh" else ():
                assert program == "remnant"
                words = [word.replace("localhost:8000", server.host) for word in words]
                finished = cli(
                    *(each for word in words for each in (sorted(Path().glob(word)) if "*" in word else [word]))
                )
                assert finished.exit_code in ((0, 1, 3) if words[0] == "audit" else (0,)), finished.output
