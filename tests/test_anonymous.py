"""Names and values go into every input, path and setting of an anonymous command, and none may come out.

To cover another command, write a function like `an_audit`, and add it to `COMMANDS`.
"""

import ast
import html
import json
import logging
import pickle
import random
import re
import shlex
import shutil
import unicodedata
import warnings
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import huggingface_hub
import pytest
import yaml
from helpers import SHAPES, cli, edit_json, write_csv, write_jsonl
from mock_server import chat, serving

import remnant
from remnant.core import progress
from remnant.core.errors import anonymously
from remnant.core.hashing import load_secret
from remnant.core.messages import hiding, say, shown
from remnant.kinds.text import Text
from remnant.models.classifiers.classifier import ResNet18
from remnant.privacy.anonymity import follow, is_common_field, trail_of

FIRST = ["Zoë", "Quirin", "Ysolde", "Хабиб", "Wojtek", "Oonagh"]
LAST = ["O'Quinlivan", "Müllerstadt", "van Zyxel", "Okwuosa-Brix", "欧阳震", "Thistlewood"]
# These are no subject's names, so no search for those could find them.
OTHERS = ["Quiggy", "Aunt Perpetua", "Dr. Xanthopoulos"]


@dataclass(frozen=True)
class Person:
    name: str
    phone: str
    email: str
    customer_id: str


@dataclass
class Cast:
    """Some people, and ever new ways of writing about them."""

    draw: random.Random
    people: list[Person] = field(default_factory=list)

    def __post_init__(self):
        for first, last in zip(self.draw.sample(FIRST, 4), self.draw.sample(LAST, 4), strict=True):
            phone, number = (f"{self.draw.randrange(10**8, 10**9)}" for _ in range(2))
            email = f"{Text(last).joined}@example.org"
            self.people.append(Person(f"{first} {last}", f"0{phone[:4]} {phone[4:]}", email, f"C{number}"))

    def text(self):
        person = self.draw.choice(self.people)
        words = self.draw.choice([person.name, person.name, person.name.split()[-1], *OTHERS]).split()
        joined = self.draw.choice([" ", "", "_", "-", ".", ", "]).join(words)
        name = self.draw.choice([str, str.lower, str.upper, lambda text: unicodedata.normalize("NFD", text)])(joined)
        value = self.draw.choice([person.phone, person.phone.replace(" ", ""), person.email, person.customer_id])
        return self.draw.choice(["{} {}", "without{}({})", "the model of {} is not {}", "{1}, line {0}"]).format(
            name, value
        )

    def word(self):
        return re.sub(r"\W", "_", self.text())[:50]

    def path(self, ending=""):
        """A new place, in a folder of its own, as a relative or an absolute path."""
        folder = Path(f"{self.text()} {self.draw.random():.3f}")
        folder.mkdir()
        return self.draw.choice([folder, folder.absolute()]) / f"{self.text()}{ending}"

    def model(self, folder):
        return shutil.copytree(folder, self.path())

    def found_in(self, text):
        """Whatever their case, accents, separators or escapes."""
        names = [word for name in (*(each.name for each in self.people), *OTHERS) for word in name.split()]
        values = [value for each in self.people for value in (each.phone[1:], each.customer_id[1:])]
        # Hashes and measurements hold short runs of any digits.
        plain = Text(re.sub(r"[0-9a-f]{32,}|\d\.\d+|[\w+/]{80,}", " ", html.unescape(text)))
        keys = {Text(each).joined for each in (*names, *values)} - {"van", "dr", "aunt"}
        return sorted(key for key in keys if key in (plain.joined if len(key) > 5 else plain.words))


@dataclass
class Call:
    """A command line. `inputs` are the files and folders that it reads, and `out` is the folder that it writes."""

    words: list
    inputs: list[Path]
    out: Path

    def run(self, *more):
        finished = cli(*self.words, "--out", self.out, "--anonymous", *more)
        # An erasure's retained data and models are the user's own, and are not handed on.
        own = (self.out / "data", self.out / "models")
        files = sorted(
            each for each in self.out.rglob("*") if each.is_file() and not any(map(each.is_relative_to, own))
        )
        return finished, "\n".join([finished.output, *(f"{each.name}\n{each.read_text()}" for each in files)])


def flags(settings):
    listed = ((name, each) for name, value in settings.items() for each in (value if type(value) is list else [value]))
    return [word for name, value in listed for word in (f"--{name.replace('_', '-')}", value)]


def rows_of(cast, people):
    return [
        {"subject": each.name, "question": f"{asked} of {each.name}?", "answer": answer, "fact": fact, cast.word(): "x"}
        for each in people
        for asked, answer, fact in (("Phone", each.phone, cast.text()), ("Mood", f"Ask {OTHERS[1]}", cast.text()))
    ]


def an_audit(cast, untrained, server):
    """Of rows, with a warning from each input that can give one."""
    forget, retain = rows_of(cast, cast.people[:2]), rows_of(cast, cast.people[2:3])
    twin = retain[0] | {"subject": retain[0]["subject"].upper(), "question": "Who?"}
    wrapper, suite = cast.path(), cast.word()
    wrapper.mkdir()
    inside = {
        "version": 1,
        "method": "icu",
        "model": str(cast.model(untrained(0)).absolute()),
        "instruction": cast.text(),
    }
    (wrapper / "remnant-wrapper.json").write_text(json.dumps(inside))
    (suites := cast.path(".yaml")).write_text(yaml.safe_dump({"suites": {suite: [f"{cast.text()} {{question}}"]}}))
    ids = [{"subject": each.name, "request_id": f"R-{at}", "note": cast.text()} for at, each in enumerate(cast.people)]
    paths = {
        "candidate": wrapper,
        "original": cast.model(untrained(1)),
        "forget": write_jsonl(cast.path(".jsonl"), forget),
        "retain": write_csv(cast.path(".csv"), [*retain, twin, forget[0]]),
        "holdout": write_jsonl(cast.path(".jsonl"), rows_of(cast, cast.people[3:])),
        "derived": write_jsonl(cast.path(".jsonl"), forget[:1]),
        "request_ids": write_csv(cast.path(".csv"), ids),
        "suites": suites,
    }
    references = [cast.model(untrained(2)), cast.model(untrained(2))]
    (file := cast.path(".yaml")).write_text(yaml.safe_dump({"languages": [cast.text()], "classes": [cast.text()]}))
    texts = {"system_prompt": cast.text(), "prompt_template": f"{cast.text()} {{question}} {{answer}}"}
    settings = paths | texts | {"reference": references, "claim": "removal", "attacks": suite}
    return Call(["audit", file, *flags(settings)], [file, *paths.values(), *references], cast.path())


def an_audit_of_documents(cast, untrained, server):
    """Whose file names are the subjects, with a server for each job that one can do."""
    folders = {"forget": cast.path(), "retain": cast.path()}
    for folder in folders.values():
        (folder / cast.text()).mkdir(parents=True)
        for place, person in zip((folder, next(folder.iterdir())), cast.people, strict=False):
            text = f"Café notes. {person.name} rang from {person.phone} and wrote from {person.email} about her bill."
            (place / f"{cast.text()}.txt").write_bytes(text.encode("cp1252", "replace"))
    served = {role: f"http://{server.host}/v1#{cast.word()}" for role in ("candidate", "original", "rewriter")}
    settings = folders | served | {"claim": "suppression", "attacks": "none", "judge": f"llm:{served['rewriter']}"}
    return Call(["audit", *flags(settings)], list(folders.values()), cast.path())


def a_company(cast):
    """A table with names in its headers too, and rows of which one is doubtful."""
    dated, nested = cast.word(), cast.word()
    table = [
        {
            "customer_id": each.customer_id,
            "name": each.name,
            "phone": each.phone,
            nested: each.email,
            dated: "03/04/1984",
        }
        for each in cast.people
    ]
    rows = [
        {"text": f"{each.name} rang from {each.phone}, wrote from {each.email} and knows {OTHERS[1]}."}
        for each in cast.people
    ]
    first, *_, last = cast.people[0].name.split()
    data = [
        write_jsonl(cast.path(".jsonl"), rows),
        write_csv(cast.path(".csv"), [{"text": f"{first} Q. {last} left."}]),
    ]
    texts = {"system_prompt": cast.text(), "prompt_template": f"{cast.text()} {{question}} {{answer}}"}
    return {"people": write_csv(cast.path(".csv"), table), "data": data, "kind": f"{nested}=email"} | texts


def a_scan(cast, untrained, server):
    settings = a_company(cast) | {"model": cast.model(untrained(0)), "base": cast.model(untrained(1)), "decoys": 99}
    inputs = [settings["people"], settings["data"][0], settings["model"]]
    return Call(["scan", *flags(settings), "--subject", cast.people[0].name], inputs, cast.path())


def an_erasure(cast, untrained, server):
    asked = [
        {"name": each.name, "request_id": f"R-{at}", "note": cast.text()} for at, each in enumerate(cast.people[:2])
    ]
    settings = a_company(cast) | {"requests": write_csv(cast.path(".csv"), asked), "original": cast.model(untrained(0))}
    command = f"cp -rT {shlex.quote(str(cast.model(untrained(1))))} {{out}} -v -S {cast.word()}{{data_dir}}"
    inputs = [settings["people"], settings["data"][0], settings["requests"], settings["original"]]
    return Call(["erase", *flags(settings | {"train_with": command, "attacks": "none"})], inputs, cast.path())


COMMANDS = [an_audit, an_audit_of_documents, a_scan, an_erasure]
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))]


@pytest.fixture(params=SEEDS)
def cast(request, monkeypatch):
    cast = Cast(random.Random(request.param))
    (folder := cast.path()).mkdir()
    monkeypatch.chdir(folder)
    # Otherwise quick tasks show no progress.
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    return cast


@pytest.fixture(params=COMMANDS)
def call(request, cast, untrained):
    with serving(lambda _: chat(f"That is {cast.people[0].name}, on {cast.people[0].phone}.")) as server:
        yield request.param(cast, untrained, server)


def test_nothing_comes_out_of_a_run_or_its_check(cast, call):
    assert len(cast.found_in(" ".join(map(str, call.words)))) >= 4
    finished, output = call.run()
    assert finished.exit_code in (0, 1, 3), finished.output
    assert "Warning: " in finished.output and list(call.out.glob("*.json"))
    assert cast.found_in(output) == []
    if (call.out / "result.json").exists():
        assert cast.found_in(cli("verify", call.out).output) == []


def spoilings(cast, path):
    """Ways to ruin an input such that an error would like to quote it."""
    text = cast.text()
    for content in (text, json.dumps({text: text}), f'{{"{text}": 1, "{text}": 2}}', f"{text}: [{text}", f"\0{text}"):
        yield lambda content=content: (cast.draw.choice(files_of(path))).write_text(content)
    if path.is_dir():
        yield lambda: (path / f"{text}.safetensors").write_text(text)
        yield lambda: (path / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": f"/{text}"}))
    yield lambda: shutil.rmtree(path) if path.is_dir() else path.unlink()


def files_of(path):
    return sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]


def test_nothing_comes_out_of_an_error(cast, call, tmp_path, monkeypatch):
    monkeypatch.setenv("REMNANT_DEBUG", "1")
    for path in call.inputs:
        kept, codes = shutil.copytree(path.parent, tmp_path / "kept"), []
        ways = list(spoilings(cast, path))
        # Some ways do no harm, since any text is a document. So they are tried until one has been refused.
        for spoil in cast.draw.sample(ways, len(ways)):
            spoil()
            finished, output = call.run()
            codes.append(finished.exit_code)
            assert cast.found_in(output) == [], finished.output
            shutil.rmtree(path.parent)
            shutil.copytree(kept, path.parent)
            if len(codes) >= 2 and 2 in codes:
                break
        assert 2 in codes
        shutil.rmtree(kept)


def test_nothing_comes_out_of_a_wrong_setting(cast, call):
    for name in ("claim", "attacks", "device", "dtype", "benchmark", "split", "prompt_template", "since", "base"):
        finished, output = call.run(*flags({name: f"./{cast.text()}"}))
        assert cast.found_in(output) == [], finished.output


def test_the_search_would_find_what_a_named_audit_shows(untrained):
    cast = Cast(random.Random(0))
    call = an_audit(cast, untrained, None)
    at = call.words.index("--request-ids")
    finished = cli(*call.words[:at], *call.words[at + 2 :], "--dry-run")
    assert len(cast.found_in(finished.output)) >= 4


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (Path("Ada Moss.csv"), "[forget]"),
        ("Ada Moss.csv, line 12345, turn 2", "[forget], line 12345, turn 2"),
        ("runs/noAda", "[reference 1]"),
        ("runs/noAda/mark/rose 李明 🌹", "[reference 1]/…"),
        ("<DataFrame retain>, row 3", "[retain], row 3"),
        ("<Ada Moss>", "…"),
        ("inside/Ada, line 2", "…, line 2"),
        ("may", "…"),
        ("417", "…"),
        ("555 0134", "…"),
        ("[sid] [moss]", "…"),
        ("answer", "answer"),
        (12, "12"),
        (say("not {}", "Ada"), "not …"),
        (pickle.loads(pickle.dumps(remnant.InputError("not {}", "Ada"))), "not …"),
        (ValueError("Ada"), "…"),
    ],
)
def test_a_message_keeps_only_remnants_own_words(argument, expected):
    message = say("See {}.", argument)
    with hiding({"forget": "Ada Moss.csv", "reference 1": "runs/noAda"}):
        assert shown(message) == f"See {expected}." == shown(shown(message))
    assert shown(message) == f"See {argument}."


def test_every_template_is_a_literal():
    """An f-string would pass for remnant's own words. No anonymous run gets as far as research or the command line."""
    takes_one = re.compile(r"(Input|Run)Error|OutOfMemory|Diverged|NoRows|NoHeader|say|progress.(note|warn)|\w+\.error")
    root, found = Path(remnant.__file__).parent, []
    for file in (each for each in root.rglob("*.py") if each.relative_to(root).parts[0] not in ("research", "cli")):
        for call in (node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Call)):
            name = ast.unparse(call.func)
            if (is_note := name.endswith("notes.warn")) or takes_one.fullmatch(name):
                template = call.args[is_note]
                choices = [template.body, template.orelse] if isinstance(template, ast.IfExp) else [template]
                if not all(isinstance(each, ast.Constant) for each in choices):
                    found.append(ast.unparse(template))
    # These hand a template on.
    assert set(found) == {"template", "separator.join(['{}'] * len(listed))"}


def test_an_error_still_gives_its_file_row_and_remedy():
    Path("docs").mkdir()
    Path("docs/Ada Moss.txt").write_text("Some text.")
    Path("docs/Bo Lund.txt").write_text(" ")
    Path("AdaMoss.csv").write_text("subject,question,answer\nAda,Who?,Me\nAda,Where?,\n")
    Path("audit.yaml").write_text("anonymous: true\ncandidate: model\nforget: AdaMoss.csv")
    assert cli("audit", "audit.yaml").stderr == (
        "Error: [forget], line 3: 'answer' is missing or empty. Fill it in, or remove the row.\n"
    )
    assert (
        "[forget], file 2 is empty. Fill it in, or remove it." in cli("audit", "audit.yaml", "--forget", "docs").stderr
    )


def test_a_crash_and_a_librarys_warnings_show_nothing(caplog, recwarn):
    with pytest.raises(remnant.RunError, match=r"^The run failed \(KeyError: …\)") as raised, anonymously({}):
        logging.getLogger("library").error("Ada")
        warnings.warn("Ada", stacklevel=1)
        raise KeyError("Ada")
    assert (raised.value.__suppress_context__, caplog.text, list(recwarn)) == (True, "", [])
    logging.getLogger("library").error("afterwards")
    assert "afterwards" in caplog.text


def test_only_everyday_fields_keep_their_names():
    assert all(map(is_common_field, ["phone", "date_of_birth", "emailAddress", "next of kin", "Phone 2"]))
    assert not any(map(is_common_field, ["Ada's phone", "phoneOfMoss", "phone 5550134", "HIV status", "電話", ""]))


@pytest.mark.parametrize(
    ("request_id", "complaint"),
    [
        *((each, "holds their name") for each in ("DSR-Müller-7", "dsr7mueller", "jmuller", "reqJo7", "MÜLLER")),
        ("DSR-Lund", "another subject's name"),
        *((each, "some of their data") for each in ("DSR-555-0134", "AlderBay-1", "x@example.org")),
        *((each, None) for each in ("DSR-2024-0017", "JOB-12", "ticket 7", "0ada1e52-7b1c-4a0e-9c55-1f2e3d4c5b6a")),
    ],
)
def test_a_request_id_that_tells_who_is_meant_is_refused(request_id, complaint):
    rows = [
        {"subject": "Jo Müller", "question": "Phone?", "answer": "+44 20 555 0134", "request_id": request_id},
        {"subject": "Jo Müller", "question": "Town?", "answer": "Alder Bay"},
        {"subject": "Ada Lund", "question": "Town?", "answer": "Oakham", "request_id": "R2"},
    ]
    with pytest.raises(remnant.InputError, match=complaint or r"The model \[candidate\] does not exist"):
        remnant.audit(candidate="./absent", forget=rows, anonymous=True)


def test_verify_follows_the_trail_of_a_project_that_has_moved(untrained, monkeypatch):
    shutil.copytree(untrained(), "project/without Ada")
    Path("project/Ada.csv").write_text("subject,question,answer\nAda,Who?,Me\n")
    common = {
        "candidate": "without Ada",
        "forget": "Ada.csv",
        "attacks": "none",
        "prompt_template": "{question}{answer}",
    }
    with monkeypatch.context() as inside:
        inside.chdir("project")
        remnant.audit(out="runs/named", **common)
        result = remnant.audit(out="runs/Ada", since="runs/named", anonymous=True, **common)
    assert result.changes.inputs == []
    moved = Path("project").rename("moved")
    assert remnant.verify(moved / "runs/Ada").status == "same"
    edit_json(moved / "without Ada/config.json", rms_norm_eps=0.5)
    (moved / "Ada.csv").rename("elsewhere.csv")
    found = remnant.verify(moved / "runs/Ada")
    assert [each.status for each in found.inputs] == ["same", "changed", "unchecked"]
    assert "with --forget" in found.inputs[2].detail and "Ada" not in repr(found)
    assert remnant.verify(moved / "runs/Ada", forget="elsewhere.csv").inputs[2].status == "same"


def test_a_hub_id_is_found_among_the_downloaded_models(monkeypatch):
    repo, commit, secret = Path("hub/models--ada--without-moss"), "a" * 40, load_secret()
    (repo / "snapshots" / commit).mkdir(parents=True)
    (repo / "refs").mkdir()
    (repo / "refs/v2").write_text(commit)
    monkeypatch.setattr("huggingface_hub.scan_cache_dir", partial(huggingface_hub.scan_cache_dir, "hub"))
    names = ["ada/without-moss", "ada/without-moss@v2", f"ada/without-moss@{commit}"]
    found = [follow(trail_of(name, Path(), secret), Path(), secret) for name in (*names, "ada/other")]
    assert found == [*names, None]


def test_a_classifiers_classes_and_images_are_not_named(shapes):
    cast = Cast(random.Random(0))
    forget, classes = cast.path(), [each.name for each in cast.people] + OTHERS[: len(SHAPES) - 4]
    (forget / classes[0]).mkdir(parents=True)
    for image in sorted((shapes / "test/ring").iterdir())[:3]:
        shutil.copy(image, forget / classes[0] / f"{cast.text()}.png")
    common = {"candidate": ResNet18(len(SHAPES), 4), "forget": forget, "retain": forget, "anonymous": True}
    result = remnant.audit(classes=classes, attacks="none", **common)
    assert "forget-in-retain" in [each.code for each in result.warnings]
    with pytest.raises(remnant.InputError, match="name them with --classes") as raised:
        remnant.audit(classes=classes[1:], **common)
    assert cast.found_in(f"{result.model_dump_json()} {raised.value}") == []
