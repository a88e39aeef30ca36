"""Audit and study files as people save and type them."""

import pytest
import yaml
from helpers import audit_settings
from hypothesis import given
from hypothesis import strategies as st

from remnant import InputError
from remnant.research.studies.settings import read_study, variants
from remnant.settings.files import read_yaml

CLEAN = "candidate: org/modèle\nreferences:\n  - org/a\n  - org/b\nshow_text: true\nrelearn_lr: 0.001\nseed: 10\n"


def settings_from(folder, content):
    (folder / "audit.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return audit_settings(folder / "audit.yaml", {})


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \r"),
        f"# Mine\n---\n\n{CLEAN}...\n",
        CLEAN.replace("show_text: true", "Show Text: Yes").replace("candidate", "CANDIDATE"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("10", "010"),
    ],
)
def test_an_audit_file_is_read_however_it_was_saved(tmp_path, content):
    found = settings_from(tmp_path, content)
    assert (found.candidate, found.references) == ("org/modèle", ["org/a", "org/b"])
    assert (found.show_text, found.relearn_lr, found.seed) == (True, 0.001, 10)


def test_names_that_look_like_numbers_or_dates_are_kept_as_typed(tmp_path):
    found = settings_from(tmp_path, "candidate: 2026-01-31\nclasses: [007, 010, 1:30, 1_000, 0x1F, 12]")
    assert (found.candidate, found.classes) == ("2026-01-31", ["007", "010", "1:30", "1_000", "0x1F", "12"])
    (tmp_path / "study.yaml").write_text("data: {images: x}\nforget: {classes: 010}\nmethods: [ssd]")
    assert read_study(tmp_path / "study.yaml", {}).forget.classes == ["010"]


def test_a_no_break_space_inside_a_value_is_kept_with_a_warning(tmp_path, capsys):
    found = settings_from(tmp_path, "candidate:\xa0m # my\xa0own\nsystem_prompt: Be\xa0brief.")
    assert (found.candidate, found.system_prompt) == ("m", "Be\xa0brief.")
    assert "line 2: a no-break space" in capsys.readouterr().err


def aliases(first, levels):
    return f"a0: &a0 {first}\n" + "".join(f"a{at + 1}: &a{at + 1} [{f'*a{at},' * 9}]\n" for at in range(levels))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("candidate: m\nsystem_prompt: “Be brief.”", "line 2.*typographic quotes"),
        ("candidate: m\nreferences:\n\t- a", "line 3.*in place of tabs"),
        ('candidate: "C:\\models\\new"', "'single' quotes"),
        ("candidate: m\nlanguages: [de, no]", "Put it in quotes"),
        ("```yaml\ncandidate: m\n```", "line 1.*not valid YAML"),
        ("candidate: 1.10", "Put it in quotes"),
        ("candidate: m\ntolerance: 0,25", "'tolerance' cannot be '0,25'"),
        ("candidate: m\nSeed: 1\nseed: 2", "set twice"),
        ("candidate: m\n---\ncandidate: n", "line 2"),
        ("candidate: !!bool perhaps", "not valid YAML"),
        ("candidate: " + "[" * 100_000, "nested more than 20 deep"),
        ("candidate: &a [*a]", "its own anchor"),
        (aliases("x", 30), "line 6.*20,000 values"),
        (aliases("x" * 20_000, 3), "line 3.*1,000,000 characters"),
        ("#" * 1_000_001, "too large"),
    ],
    ids=lambda value: value[:24],
)
def test_what_is_ambiguous_or_past_a_limit_is_refused_with_its_cause(tmp_path, content, complaint):
    with pytest.raises(InputError, match=complaint):
        settings_from(tmp_path, content)


def test_a_grid_that_could_never_run_is_refused_before_it_is_spelled_out(tmp_path):
    grid = ", ".join(f"setting{number}: {list(range(10))}" for number in range(12))
    (tmp_path / "study.yaml").write_text(f"data: {{people: 4}}\nmethods: [{{method: ga, {grid}}}]")
    with pytest.raises(InputError, match="over 10,000 points"):
        variants(read_study(tmp_path / "study.yaml", {}), "study.yaml")


def test_aliases_and_merges_within_the_limits_work(tmp_path):
    (tmp_path / "study.yaml").write_text("methods:\n- &one {method: ga, lr: 0.1}\n- {<<: *one, method: gd}")
    assert read_yaml(tmp_path / "study.yaml")["methods"] == [{"method": "ga", "lr": 0.1}, {"method": "gd", "lr": 0.1}]


_SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
_VALUES = st.recursive(_SCALARS | st.text("aé0 1:-#'\n"), lambda inner: st.lists(inner, max_size=3), max_leaves=8)


@given(_VALUES)
def test_whatever_a_program_writes_is_read_back(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "written.yaml"
    path.write_text(yaml.safe_dump({"value": value}))
    assert read_yaml(path) == {"value": value}


@given(st.lists(st.sampled_from([*"[]{}:,-?*&|>'\"\n\t a1", "<<: ", "seed: ", "!!set ", "!!int ", "!!map ", "~"])))
def test_no_text_crashes_the_reader(tmp_path_factory, pieces):
    try:
        assert (
            settings_from(tmp_path_factory.getbasetemp(), "candidate: m\nforget: " + "".join(pieces)).candidate == "m"
        )
    except InputError as error:
        assert "audit.yaml" in str(error)
