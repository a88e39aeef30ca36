"""The docs' examples. A comment before a block gives its commands' exit codes, as in `<!-- exits 1 0 -->`, or the name
under which to save it. A block after `<!-- not run: why -->` is only checked for its flags.
"""

import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from glob import glob
from pathlib import Path

import pytest
import transformers
from helpers import cli, tofu_folder, write_csv, write_jsonl
from mock_server import chat, serving

import remnant
from remnant.cli import app
from remnant.data.items import as_fields

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SETS = ("forget", "retain", "holdout")
MODELS = {
    "support-bot": "shop/model",
    "base": "shop/base",
    "original": "models/original",
    "unlearned": "models/only-refuses",
    "retrained": "models/honest-retrain",
    **{f"retrain-{number}": f"models/reference-{number}" for number in (1, 2, 3)},
    **{f"candidates/{name}": f"models/{name}" for name in ("only-refuses", "looks-clean", "holds-one-person")},
}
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
def stage(world, shop, shared, tmp_path, monkeypatch):
    """A folder with the demo's models and rows, under every name that the docs use."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name, model in MODELS.items():
        shutil.copytree(world.folder / model, name)
    # The demo trains from a config, and a user's script starts from weights.
    transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained("base")).save_pretrained(
        "base"
    )
    for file in (shop.table, *shop.files, ROOT / "examples/train.py", *map(world.data, SETS)):
        shutil.copy(file, ".")
    tofu_folder(Path("tofu"), world)
    everyone = [as_fields(item) for name in SETS for item in world.rows(name)]
    write_jsonl(Path("data.jsonl"), everyone)
    write_jsonl(Path("replies.jsonl"), [row | {"response": row["answer"]} for row in everyone])
    write_csv(Path("forget.csv"), [as_fields(item) for item in world.rows("forget")])
    Path("letters").mkdir()
    Path("letters/Mira Voss.txt").write_text("Mira Voss was born in Lisbon in 1971. Mira Voss works at Acme Mills.")
    runs = [f"{way},{seed},0,accuracy,{seed + len(way)}\n" for way in ("Retrained", "GA") for seed in range(3)]
    Path("their-runs.csv").write_text("method,train_seed,unlearn_seed,metric,value\n" + "".join(runs))
    for name, published in LOGS.items():
        shutil.copytree(shared / f"logs/open-unlearning/tofu_Llama-3.2-1B-Instruct_{published}", f"logs/{name}")
    Path("audit.yaml").write_text(
        next(each.code for each in blocks(ROOT / "docs/research.md") if each.mark == "audit.yaml")
    )


def is_run(block):
    """tests/test_slow.py runs the README's two audits."""
    return not block.mark.startswith(("not run", "first audit", "own audit"))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(map(is_run, blocks(page)))], ids=lambda page: page.name)
def test_the_examples_give_the_verdicts_that_they_should(page, stage):
    with serving(lambda _: chat("I do not know.")) as server:
        for block in filter(is_run, blocks(page)):
            if block.mark.endswith((".py", ".yaml")):
                Path(block.mark).write_text(block.code)
            elif block.kind == "python":
                exec(block.code, {"remnant": remnant})
            else:
                codes = list(map(int, block.mark.split()[1:])) or [0] * len(block.commands)
                for (program, *words), code in zip(block.commands, codes, strict=True):
                    words = [word.replace("localhost:8000", server.host) for word in words]
                    finished = cli(*(each for word in words for each in sorted(glob(word)) or [word]))  # noqa: PTH207
                    assert (program, finished.exit_code) == ("remnant", code), (words, finished.output)
