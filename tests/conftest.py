import contextlib
import os
import shutil
import subprocess
import sys
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from helpers import unavailable
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")
# transformers and bitsandbytes would ask the hub for kernels, which no test uses. Only the first has a switch.
os.environ["USE_HUB_KERNELS"] = "NO"
sys.modules["kernels"] = None


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory):
    """One for all the processes of a run."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if os.environ.get("PYTEST_XDIST_WORKER") else own


@pytest.fixture(scope="session", autouse=True)
def private_home(common_folder):
    """One store and secret for the whole run, so that the demo's references are scored once."""
    home = common_folder / "home"
    home.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REMNANT_CACHE", str(home / "cache"))
        patch.setenv("XDG_CONFIG_HOME", str(home / "config"))
        for name in ("REMNANT_SECRET", "REMNANT_SIGNING_KEY", "REMNANT_API_KEYS", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
            patch.delenv(name, raising=False)
        yield home


@pytest.fixture(scope="session", autouse=True)
def away_from_the_checkout(tmp_path_factory):
    """Fixtures that outlive a test are set up before `empty_working_folder`, so they need a folder too."""
    with contextlib.chdir(tmp_path_factory.mktemp("session")):
        yield


@pytest.fixture(autouse=True)
def empty_working_folder(tmp_path_factory, monkeypatch):
    """Results name their inputs by relative paths, and commands write to some, so what lies around would matter."""
    monkeypatch.chdir(tmp_path_factory.mktemp("working"))


@pytest.fixture
def store(tmp_path, monkeypatch):
    """An empty store, which audits in the same test use too."""
    from remnant.core.store import Store

    monkeypatch.setenv("REMNANT_CACHE", str(tmp_path / "cache"))
    with Store() as opened:
        yield opened


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        unavailable("needs the benchmark data in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def hub():
    """Downloads a model and returns its name."""
    from remnant import InputError
    from remnant.core.runtime import Runtime
    from remnant.models.checkpoints.checkpoint import locate

    def fetch(name):
        try:
            locate(name, Runtime())
        except InputError:
            unavailable(f"needs to download {name}")
        return name

    return fetch


@pytest.fixture(scope="session")
def chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser") or unavailable("needs chromium on the PATH")


@pytest.fixture(scope="session")
def demo_run(common_folder):
    """The real demo command, run offline and once. Its models are the tiny models of the other tests."""
    folder, printed = common_folder / "demo", common_folder / "demo.txt"
    with FileLock(common_folder / "demo.lock"):
        if not printed.exists():
            command = [sys.executable, "-m", "remnant", "demo", "--out", str(folder)]
            finished = subprocess.run(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}, capture_output=True, text=True)
            assert finished.returncode == 0, finished.stderr
            printed.write_text(finished.stderr + finished.stdout)
    return folder, printed.read_text()


@pytest.fixture(scope="session")
def shop(demo_run):
    """The demo's fictional company, and the model that was trained on its chats and tickets."""
    from helpers import Shop

    return Shop(demo_run[0] / "shop")


@pytest.fixture
def world(demo_run, tmp_path):
    from helpers import World

    return World(demo_run[0], tmp_path / "audit")


@pytest.fixture(scope="session")
def untrained(tmp_path_factory):
    """Makes a tiny Llama with random weights and the demo's tokenizer. Do not change what it returns."""
    import torch
    import transformers

    from remnant.research.synthetic.models import write_blank_model
    from remnant.research.synthetic.people import vocabulary

    root = tmp_path_factory.mktemp("untrained")

    def make(seed=0):
        folder = root / str(seed)
        if not folder.exists():
            write_blank_model(folder, vocabulary(), width=32)
            config = transformers.AutoConfig.from_pretrained(folder, initializer_range=0.2)
            torch.manual_seed(seed)
            transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        return folder

    return make


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    from helpers import shape_images

    return shape_images(tmp_path_factory.mktemp("shapes"))


@pytest.fixture
def small_study(shapes):
    """The settings of a study of classifiers that takes seconds."""
    return {
        "data": {"images": str(shapes), "size": 16},
        "forget": {"classes": ["ring"]},
        "train": {"width": 4, "epochs": 8, "batch_size": 32},
        "train_seeds": 2,
        "methods": ["ssd"],
        "workers": 1,
    }


@pytest.fixture
def without_workers(monkeypatch):
    """A local study runs its jobs in this process, since each worker takes seconds to import torch."""
    import torch

    from remnant.research.studies import command

    here = SimpleNamespace(map_jobs=lambda jobs: ((at, job()) for at, job in enumerate(jobs)))
    monkeypatch.setattr(command, "local_workers", lambda *_: contextlib.nullcontext(here))
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def sample(items):
    """The cases that stay quick are spread evenly, so that they differ in more than their last parameter."""
    for _, group in groupby(items, lambda item: (item.path, item.originalname)):
        cases = [item for item in group if not item.get_closest_marker("slow")]
        if cases and (marker := cases[0].get_closest_marker("sampled")):
            quick = {round(at * (len(cases) - 1) / max(1, marker.args[0] - 1)) for at in range(marker.args[0])}
            for item in (item for at, item in enumerate(cases) if at not in quick):
                item.add_marker(pytest.mark.slow)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` runs two processes. One starts on the demo, and the other does what it can without it meanwhile."""
    sample(items)
    first = next((item.path for item in items if "demo_run" in item.fixturenames), None)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.stem + "-demo" * ("demo_run" in item.fixturenames)))
    items.sort(key=lambda item: 1 if "demo_run" not in item.fixturenames else 0 if item.path == first else 2)
