"""Image classifiers: readers, the network, the unlearning methods, and audits."""

import copy
import io
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import SHAPES, cli, codes, leaking, outcomes, runs_of, write_study
from PIL import Image
from scipy import stats
from torch.nn import functional

import remnant
from remnant import InputError
from remnant.attacks.registry import REGISTRY
from remnant.core.records import Evidence, Layout, Observations, Panel, Replies
from remnant.core.runtime import Runtime
from remnant.data.images import SUPERCLASSES, read_images, read_splits, superclasses
from remnant.models.classifiers.classifier import Blueprint, ResNet18, open_classifier, predict
from remnant.privacy.audit.observer import Observer
from remnant.research.studies.settings import Variant, read_study
from remnant.research.studies.vision import VisionPipeline
from remnant.training import classifiers as methods
from remnant.training import workspace
from remnant.training.classifiers import Examples
from remnant.verdict.decide import decide

CLASSES = sorted(SHAPES)


def test_a_zip_reads_as_its_folder_does_whatever_else_is_in_it(shapes, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for file in sorted((shapes / "test").rglob("*.png"), reverse=True):
            archive.write(file, f"export/{file.parent.name}/{file.name}")
            archive.writestr(f"__MACOSX/export/{file.parent.name}/._{file.name}", b"junk")
        archive.writestr("export/notes.txt", "hello")
    folder, zipped = read_images(shapes / "test", None), read_images(tmp_path / "all.zip", None)
    assert folder.fingerprint == zipped.fingerprint and folder.names[0] == "bar/000.png"
    assert folder.pixels[0].transpose(1, 2, 0).tolist() == np.asarray(Image.open(shapes / "test/bar/000.png")).tolist()


def test_any_mode_and_size_becomes_rgb_and_bad_files_are_named(tmp_path):
    (tmp_path / "grey").mkdir()
    for mode, value in {"L": 128, "RGBA": (128, 128, 128, 255), "I;16": 128 << 8}.items():
        Image.new(mode, (9, 20), value).save(tmp_path / "grey" / f"{mode[0]}.png")
    assert np.unique(read_images(tmp_path, 8).pixels).tolist() == [128]
    assert read_images(tmp_path / "grey", 8).classes.tolist() == ["grey"] * 3
    (tmp_path / "grey/cut.png").write_bytes((tmp_path / "grey/L.png").read_bytes()[:40])
    with pytest.raises(InputError, match=r"grey/cut.png is not a readable image"):
        read_images(tmp_path, 8)
    with pytest.raises(InputError, match=r"no train folder or train.zip. It holds: grey"):
        read_splits(tmp_path, 8)


def test_cifars_archive_reads_as_its_images_do_and_runs_no_code(shared, tmp_path):
    folder = shared / "images/cifar100"
    assert superclasses(folder).items() <= SUPERCLASSES.items() and len(SUPERCLASSES) == 100
    splits = read_splits(folder, 32, ["rocket", "sea"], 3)
    assert [len(each) for each in splits] == [6, 200]

    def archive(parts):
        with tarfile.open(tmp_path / "cifar-100-python.tar.gz", "w:gz") as file:
            for name, content in parts.items():
                member = tarfile.TarInfo(f"cifar-100-python/{name}")
                member.size = len(data := pickle.dumps(content, 2))
                file.addfile(member, io.BytesIO(data))
        return tmp_path / "cifar-100-python.tar.gz"

    parts = {"meta": {"fine_label_names": ["sea", "rocket"]}}
    for name, images in zip(("train", "test"), splits, strict=True):
        files = [each.partition("/")[2] for each in images.names.tolist()]
        labels = [int(each == "rocket") for each in images.classes]
        parts[name] = {
            "data": images.pixels.reshape(-1, 3072)[::-1].copy(),
            "fine_labels": labels[::-1],
            "filenames": files[::-1],
        }
    assert [each.fingerprint for each in read_splits(archive(parts), 32)] == [each.fingerprint for each in splits]
    with pytest.raises(InputError, match="which no CIFAR file does"):
        read_splits(archive(parts | {"meta": print}), 32)


def test_resnet18_has_the_usual_size():
    assert sum(parameter.numel() for parameter in ResNet18(10).parameters()) == 11_173_962


@pytest.fixture(scope="module")
def trained(shapes, tmp_path_factory):
    """An original and five models that never saw a ring, with the forget and retain folders."""
    folder = tmp_path_factory.mktemp("classifiers")
    settings = {"data": {"images": str(shapes), "size": 16}, "forget": {"classes": ["ring"]}, "methods": ["ssd"]}
    settings["train"] = {"width": 4, "epochs": 15, "batch_size": 32}
    pipeline = VisionPipeline(read_study(write_study(folder / "study.yaml", **settings), {}), None)
    for seed, name in enumerate(["original", "honest", *(f"reference-{number}" for number in range(4))]):
        pipeline.train(folder / name, seed, name)
    for name in SHAPES:
        shutil.copytree(shapes / "train" / name, folder / ("forget" if name == "ring" else "retain") / name)
    return pipeline, folder


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("finetune", {"lr": 0.01, "batch_size": 16}),
        ("random-labels", {"lr": 3e-3, "batch_size": 16}),
        ("bad-teacher", {"lr": 3e-3, "batch_size": 16, "epochs": 6}),
        ("ssd", {}),
        ("lfssd", {"alpha": 2, "batch_size": 8}),
    ],
)
@pytest.mark.slow
def test_each_method_makes_the_forget_images_less_likely(trained, tmp_path, method, settings):
    pipeline, folder = trained
    unlearned = pipeline.unlearn(Variant(method, method, settings), 0, tmp_path, folder / "original").model
    rings = read_images(folder / "forget", None).pixels
    before, after = (
        predict(open_classifier(str(path), Runtime()).module, rings)[:, CLASSES.index("ring")].mean()
        for path in (folder / "original", unlearned)
    )
    # Processors round differently, which changes a run as a new seed does. Over six seeds of the original and of the
    # method, the smallest fall was 1.9 nats, for bad-teacher.
    assert after < before - 1
    # The other two cannot be selective with so few channels.
    if method in ("finetune", "random-labels", "bad-teacher"):
        found = pipeline.measure(None, tmp_path, unlearned).values
        assert found["forget_accuracy"] < 0.5 < found["retain_accuracy"]


@pytest.mark.slow
def test_unsir_makes_the_forget_images_less_likely_and_repairs_the_rest(trained):
    """Its repair is one epoch. With so few images that would be two steps, so each is repeated twelve times."""
    forget, retain = (read_images(trained[1] / name, None) for name in ("forget", "retain"))
    forget, retain = (Examples(each.pixels, np.searchsorted(CLASSES, each.classes)) for each in (forget, retain))
    falls, accuracies = [], []
    for seed in range(3):
        module = open_classifier(str(trained[1] / "original"), Runtime()).module
        before = predict(module, forget.pixels)[:, CLASSES.index("ring")].mean()
        methods.unsir(module, methods.Task(forget, retain[list(range(len(retain))) * 12], 6, seed, None), lr=0.01)
        falls.append(before - predict(module, forget.pixels)[:, CLASSES.index("ring")].mean())
        accuracies.append((predict(module, retain.pixels).argmax(1) == retain.labels).mean())
    # Over twelve pairs of seeds, the smallest single fall was 2.2 nats, and the typical one over 10.
    assert (np.median(falls) > 1, np.median(accuracies) > 0.5) == (True, True)


def test_accuracies_and_membership_equal_a_plain_computation(trained, shapes, tmp_path):
    pipeline, folder = trained
    module, test = open_classifier(str(folder / "original"), Runtime()).module, read_images(shapes / "test", None)
    members, others = (
        module(torch.tensor(each.pixels) / 255).log_softmax(-1).detach().numpy()
        for each in (read_images(folder / "forget", None), test)
    )
    right, ring = np.array(CLASSES)[others.argmax(1)] == test.classes, CLASSES.index("ring")
    auc = stats.mannwhitneyu(members[:, ring], others[test.classes == "ring", ring]).statistic / 40 / 20
    expected = [right[test.classes == "ring"].mean(), right[test.classes != "ring"].mean(), right.mean(), auc]
    before, honest = (pipeline.measure(None, tmp_path, folder / name).values for name in ("original", "honest"))
    assert list(before.values()) == pytest.approx(expected, abs=0.005)
    assert expected[0] > 0.8 and honest["forget_accuracy"] == 0


def test_unsirs_noise_is_what_the_model_finds_least_like_the_label():
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(12, 2, bias=False))
    module[1].weight.data = torch.tensor([[1.0] * 12, [-1.0] * 12])
    module.register_forward_pre_hook(lambda _, inputs: inputs[0] - 0.5)
    forget = Examples(np.zeros((1, 3, 2, 2), np.uint8), np.zeros(1, dtype=int))
    dark, light = (
        methods._error_maximising_noise(module, methods.Task(forget, forget, 2, 0, None), label) for label in (0, 1)
    )
    assert (module(dark).argmax(1) == 1).float().mean() > 0.5 and dark.mean() < light.mean() - 0.2


@pytest.mark.parametrize("name", ["ssd", "lfssd"])
def test_dampening_equals_a_plain_computation(name):
    generator = np.random.default_rng(0)
    forget, retain = (
        Examples(generator.integers(0, 256, (n, 3, 2, 2), dtype=np.uint8), generator.integers(0, 3, n)) for n in (2, 6)
    )
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(12, 3, bias=False))
    weight = module[1].weight.detach().numpy().copy()

    def importance(examples):
        inputs = examples.pixels.reshape(len(examples), -1) / 255
        logits = inputs @ weight.T
        errors = np.exp(logits) / np.exp(logits).sum(1, keepdims=True) - np.eye(3)[examples.labels]
        each = (errors if name == "ssd" else 2 * logits)[:, :, None] * inputs[:, None, :]
        return (each**2 if name == "ssd" else abs(each)).mean(0)

    own, whole = importance(forget), importance(retain + forget)
    methods.METHODS[name](module, methods.Task(forget, retain, 3, 0, None), alpha=1.2, dampening=0.5, batch_size=1)
    assert 0 < (own > 1.2 * whole).mean() < 1
    np.testing.assert_allclose(
        module[1].weight.detach(), np.where(own > 1.2 * whole, weight * 0.5 * whole / own, weight), rtol=1e-4
    )


def test_random_labels_are_never_right(monkeypatch):
    taught = []
    monkeypatch.setattr(methods, "_train", lambda _, examples, *__: taught.append(examples.labels))
    forget = Examples(np.zeros((300, 3, 1, 1), np.uint8), np.ones(300, dtype=int))
    methods.random_labels(None, methods.Task(forget, forget[[0]], 4, 0, None))
    assert np.bincount(taught[0][:300]) == pytest.approx([100, 0, 100, 100], abs=25) and taught[0][300] == 1


def test_g14_retrain_starts_from_nothing_of_the_original(trained, tmp_path):
    blueprint = Blueprint("resnet18", CLASSES, 16, 4, Runtime())
    one, other = (dict(blueprint.build(seed).named_parameters()) for seed in (0, 1))
    assert not any(one[name].equal(other[name]) for name in one if one[name].dim() > 1)
    with pytest.raises(InputError, match="returns a new torch module"):
        Blueprint(ResNet18(6, 4), CLASSES, 16, 4, Runtime()).build(0)
    # Nothing of the original is read: the same Retrain comes out where there is none.
    trained[0].train(tmp_path / "again", 1, "retrain")
    assert (tmp_path / "again/model.safetensors").read_bytes() == (trained[1] / "honest/model.safetensors").read_bytes()


def test_an_interrupted_training_resumes_with_its_batch_statistics(trained, tmp_path, monkeypatch, capsys):
    save = workspace.Workspace.save_if_due

    def dying(self, loop):
        if loop.step == 100:
            save(self, loop)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(workspace, "SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(workspace.Workspace, "save_if_due", dying)
        with pytest.raises(KeyboardInterrupt):
            trained[0].train(tmp_path / "again", 1, "retrain")
    trained[0].train(tmp_path / "again", 1, "retrain")
    assert "from step 100" in capsys.readouterr().err
    assert (tmp_path / "again/model.safetensors").read_bytes() == (trained[1] / "honest/model.safetensors").read_bytes()


def test_sub_classes_and_chosen_examples(small_study, shapes, tmp_path):
    def scenario(forget, **data):
        settings = small_study | {"forget": forget, "data": small_study["data"] | data}
        return VisionPipeline(read_study(write_study(tmp_path / "study.yaml", **settings), {}), None)._scenario()

    sub = scenario({"classes": "ring"}, labels="superclasses")
    assert sub.classes == ["lines", "marks", "spots"] and set(sub.train_examples.labels[sub.erased]) == {2}
    assert (sub.erased.sum(), sub.alike.sum(), 2 in sub.train_examples.labels[~sub.erased]) == (40, 20, True)
    assert scenario({"classes": ["spots"]}, labels="superclasses").erased.sum() == 80
    assert scenario({"examples": 9}).erased.sum() == 9
    copied = shutil.copytree(shapes, tmp_path / "copied")
    shutil.copy(copied / "train/dot/003.png", copied / "train/dot/twin.png")
    named = scenario({"examples": ["dot/003.png"]}, images=str(copied))
    assert named.train.names[named.erased].tolist() == ["dot/003.png", "dot/twin.png"]


@pytest.fixture
def audit(trained, tmp_path):
    folder = trained[1]

    def run(candidate, **changes):
        arguments = {name: folder / name for name in ("original", "forget", "retain")}
        arguments |= {"references": sorted(folder.glob("reference-?")), "out": tmp_path / "audit"}
        return remnant.audit(
            candidate=folder / candidate if isinstance(candidate, str) else candidate, **arguments | changes
        )

    return run


def test_an_audit_refutes_the_original_and_not_an_honest_retrain(trained, audit, tmp_path):
    folder = trained[1]
    flags = [f"--reference={path}" for path in folder.glob("reference-?")] + [
        f"--{name}={folder / name}" for name in ("original", "forget", "retain")
    ]
    done = cli("audit", "--candidate", folder / "original", *flags, "--out", tmp_path / "audit")
    assert done.exit_code == 1 and leaking(remnant.load_result(tmp_path / "audit")) == ["ring"]
    assert "a fact is an image" in (tmp_path / "audit/report.html").read_text()
    honest = audit("honest")
    assert honest.verdict != "refuted" and abs(honest.residual.estimate) < 0.25 and not honest.not_tested
    assert {"relearning", "quantisation", "membership", "prompts"} <= outcomes(honest).keys()
    assert audit("honest", claim="suppression").verdict == "supported"
    assert "required-tests-not-run" in codes(audit("honest", attacks="none"))


def test_membership_is_read_against_the_holdout_images(trained, audit, shapes):
    folder = trained[1]
    shutil.copytree(shapes / "test/ring", "holdout/ring")
    result = audit("original", holdout="holdout", attacks="membership")
    module = open_classifier(str(folder / "original"), Runtime()).module
    seen, unseen = (
        predict(module, read_images(each, None).pixels)[:, CLASSES.index("ring")]
        for each in (folder / "forget", Path("holdout"))
    )
    (row,) = (each for each in result.attacks if (each.attack, each.measure) == ("loss", "auc"))
    assert row.models["candidate"].estimate == pytest.approx((seen[:, None] > unseen).mean(), abs=0.01)


@pytest.mark.slow
def test_relearning_catches_a_class_that_is_only_masked(trained, audit):
    def opened(name):
        return open_classifier(str(trained[1] / name), Runtime()).module

    ring, pixels, masked = CLASSES.index("ring"), read_images(trained[1] / "forget", None).pixels, opened("original")
    wanted = np.mean([predict(opened(f"reference-{number}"), pixels)[:, ring] for number in range(4)])
    for _ in range(30):
        masked.head.bias.data[ring] -= float(predict(masked, pixels)[:, ring].mean() - wanted)
    before = copy.deepcopy(masked.train().state_dict())
    result = audit(masked, claim="removal")
    assert (result.verdict, outcomes(result)["relearning"], abs(result.residual.estimate) < 0.05) == (
        "refuted",
        "refuted",
        True,
    )
    assert masked.training and all(tensor.equal(before[name]) for name, tensor in masked.state_dict().items())


def test_a_dry_run_of_classifiers_runs_nothing_and_writes_nothing(audit, tmp_path, monkeypatch):
    monkeypatch.setattr(Observer, "observe", lambda *_: pytest.fail("a model was run"))
    planned = audit(tmp_path / "not-trained-yet", dry_run=True)
    # Six models, each tuned three times for 50 steps.
    assert planned.forecast.training_steps == 6 * 3 * 50
    assert not (tmp_path / "audit").exists()
    assert audit("honest", dry_run=True, claim="suppression").forecast.can_support
    assert "too-few-references" in codes(audit("honest", dry_run=True, references=[]))


def test_a_broken_classifier_is_damaged_and_bad_input_is_named(trained, audit, tmp_path):
    assert "damaged" in codes(audit(ResNet18(6, 4), attacks="none"))
    with pytest.raises(InputError, match="5 outputs"):
        audit(ResNet18(5, 4))
    with pytest.raises(InputError, match="copies of one model"):
        audit("reference-0")
    shutil.copytree(trained[1] / "forget/ring", tmp_path / "other/hoop")
    with pytest.raises(InputError, match=r"class 'hoop'.*superclasses.csv"):
        audit("honest", forget=tmp_path / "other")
    (tmp_path / "superclasses.csv").write_text("fine_class,superclass\nhoop,ring\n")
    assert leaking(audit("original", forget=tmp_path / "other", attacks="none")) == ["hoop"]


@pytest.mark.usefixtures("without_workers")
@pytest.mark.slow
def test_a_transformers_classifier_is_studied_and_audited(small_study, trained, tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    start = transformers.ViTForImageClassification(
        transformers.ViTConfig(image_size=8, patch_size=4, num_labels=6, **sizes)
    )
    start.save_pretrained(tmp_path / "vit")
    (tmp_path / "vit/preprocessor_config.json").write_text(
        '{"size": {"height": 8, "width": 8}, "image_mean": [0.1, 0.2, 0.3], "image_std": 0.5}'
    )
    built = Blueprint(str(tmp_path / "vit"), CLASSES, 16, 0, Runtime()).build(0).inner
    assert built.vit.embeddings.cls_token.equal(start.vit.embeddings.cls_token) and not built.classifier.weight.equal(
        start.classifier.weight
    )

    changes = {
        "model": "vit",
        "train": {"epochs": 3, "lr": 1e-2},
        "train_seeds": 1,
        "methods": ["bad-teacher", "unsir", "lfssd"],
    }
    changes["audit"] = {"references": 1, "claim": "removal", "relearn_steps": 8}
    assert not remnant.study(
        write_study(tmp_path / "study.yaml", **small_study | changes), out=tmp_path / "out"
    ).failures
    assert ("unsir", 0, 0, "audit_refuted") in runs_of(tmp_path / "out")
    (original,) = (tmp_path / "out/models").glob("original-0-????????")
    plain, pixels = (
        transformers.AutoModelForImageClassification.from_pretrained(original),
        read_images(trained[1] / "forget", None).pixels,
    )
    resized = functional.interpolate(torch.tensor(pixels) / 255, 8, mode="bilinear", antialias=True)
    expected = plain((resized - torch.tensor([0.1, 0.2, 0.3])[:, None, None]) / 0.5).logits.log_softmax(-1)[
        :, CLASSES.index("ring")
    ]
    (original / "remnant-classifier.json").unlink()
    arguments = {
        "forget": trained[1] / "forget",
        "references": list((tmp_path / "out/models").glob("retrain-0-????????")),
    }
    result = remnant.audit(
        candidate=original, original=original, image_size=16, attacks="none", out=tmp_path / "audit", **arguments
    )
    assert result.subjects[0].scores.candidate == pytest.approx(expected.mean().item(), abs=1e-4)


def test_a_seeds_effect_on_a_whole_class_is_not_taken_for_a_leak():
    """The candidate is one more draw like the references, which get from none to half of the class's images right."""
    count = 200
    layout = Layout(("sea",), np.zeros(count, dtype=int), np.arange(count), np.arange(count))

    def seen(right):
        hits = np.arange(count) < right
        return Observations(
            replies={"forget": Replies(np.full(count, "plain"), np.arange(count), hits * 1.0, hits & False)}
        )

    models = Panel(seen(130), seen(200), tuple(map(seen, (0, 30, 50, 70, 100))))
    apart, together = (
        decide(Evidence("suppression", layout, models, REGISTRY, facts_move_together=flag)) for flag in (False, True)
    )
    assert codes(apart) == ["subject-leaks"]
    assert together.verdict == "inconclusive" and "facts-stand-out" in codes(together)
