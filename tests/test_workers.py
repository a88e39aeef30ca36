"""A scan and an audit on two Ray workers, against the same in one process."""

import shutil
import tempfile
from pathlib import Path

import pytest
from helpers import cli
from mock_server import chat, serving
from same_results import assert_alike, first_person, rows_in

import remnant
from remnant import InputError
from remnant.core.jobs import _Cluster
from remnant.models.local import loading


@pytest.fixture(scope="module")
def cluster():
    """Two nodes of one core each, on loopback. Yields the address."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        from ray.cluster_utils import Cluster as Nodes

        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
        nodes = Nodes(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        nodes.add_node(**node)
        try:
            yield nodes.address
        finally:
            nodes.shutdown()


@pytest.fixture
def on_workers(cluster, tmp_path, monkeypatch):
    """Runs a command with an empty store. Returns its result, the number of tasks, and the models loaded here."""

    def run(command, **given):
        tasks, loaded, send, load = [], [], _Cluster.map_jobs, loading.load_module
        with monkeypatch.context() as patch:
            patch.setenv("REMNANT_CACHE", str(tmp_path / "filled"))
            patch.setattr(_Cluster, "map_jobs", lambda self, sent: tasks.extend(sent) or send(self, sent))
            patch.setattr(loading, "load_module", lambda *given, **more: loaded.append(given) or load(*given, **more))
            return command(**given, ray=cluster), len(tasks), len(loaded)

    return run


@pytest.mark.slow
def test_a_scan_on_two_workers_equals_one_process_and_is_not_repeated(shop, untrained, on_workers):
    given = {"subjects": [each["customer_id"] for each in (*shop.served[:3], *shop.others[:3])], "base": untrained()}
    shared, tasks, loaded = on_workers(shop.scan, **given)
    assert (tasks, loaded) == (4, 0)
    assert not list(Path(tempfile.gettempdir()).glob("remnant-store*"))
    assert [each.status for each in shared.subjects] == ["exposed"] * 3 + ["not-exposed"] * 3
    assert_alike(shared.model_dump()["subjects"], shop.scan(**given).model_dump()["subjects"], 1e-3)
    assert on_workers(shop.scan, **given)[1:] == (0, 0)


@pytest.mark.slow
def test_an_audit_on_two_workers_equals_one_process_and_is_not_repeated(world, on_workers):
    forget = first_person(world)
    given = {"candidate": "honest-retrain", "forget": forget, "references": [], "holdout": None, "claim": "removal"}
    shared, tasks, loaded = on_workers(world.audit, **given)
    alone = world.audit(**given)
    assert (tasks, loaded, shared.verdict) == (2, 0, "supported")
    assert_alike(*(each.model_dump(exclude={"provenance"}) for each in (shared, alone)), 1e-6)
    assert on_workers(world.audit, **given)[1:] == (0, 0)


@pytest.mark.slow
def test_a_worker_that_finds_other_weights_gives_no_numbers(shop, on_workers, tmp_path, monkeypatch):
    model, send = shutil.copytree(shop.model, tmp_path / "model"), _Cluster.map_jobs

    def swapping(self, tasks):
        shutil.copytree(shop.erasure / "models" / "1", model, dirs_exist_ok=True)
        return send(self, tasks)

    monkeypatch.setattr(_Cluster, "map_jobs", swapping)
    with pytest.raises(InputError, match="does not find the same model"):
        on_workers(shop.scan, model=model, subjects="C1001")


@pytest.mark.slow
def test_an_erasure_shares_out_its_files_and_its_models(shop, on_workers):
    given = {"people": shop.table, "data": shop.files, "subjects": [shop.served[0]["customer_id"]]}
    given |= {"original": shop.model, "candidate": shop.model, "attacks": "none"}
    shared, tasks, _ = on_workers(remnant.erase, **given, out="shared")
    alone = remnant.erase(**given, out="alone")
    # Two files are searched and then written, and the one model is audited.
    assert (tasks >= 5, shared.verdict) == (True, alone.verdict)
    for name in ("retain.jsonl", "forget.jsonl", *(f"retain/{each.name}" for each in shop.files)):
        assert Path("shared/data", name).read_bytes() == Path("alone/data", name).read_bytes()


def test_what_workers_cannot_run_is_refused_before_a_cluster_is_sought(untrained, tmp_path):
    people = tmp_path / "people.csv"
    people.write_text("name,phone\nAda Byron,+44 20 7946 0123\n")
    with serving(lambda _: chat("No.")) as server:
        with pytest.raises(InputError, match="--ray is for the weights"):
            remnant.scan(server.address, people=people, ray=server.host)
        with pytest.raises(InputError, match="Give a local --judge"):
            remnant.audit(candidate=untrained(), **rows_in(tmp_path), judge=f"llm:{server.address}", ray=server.host)
    done = cli("scan", "--model", "any", "--people", people, "--gpus", 1)
    assert done.exit_code == 2 and "Give --ray too" in done.stderr
