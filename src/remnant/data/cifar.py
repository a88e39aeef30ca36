"""CIFAR's official archives, and CIFAR-100's superclasses (Krizhevsky 2009)."""

import io
import pickle
import pickletools
import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from remnant.core import limits
from remnant.core.errors import InputError, first_line

_MEMBERS = {
    "aquatic_mammals": "beaver dolphin otter seal whale",
    "fish": "aquarium_fish flatfish ray shark trout",
    "flowers": "orchid poppy rose sunflower tulip",
    "food_containers": "bottle bowl can cup plate",
    "fruit_and_vegetables": "apple mushroom orange pear sweet_pepper",
    "household_electrical_devices": "clock keyboard lamp telephone television",
    "household_furniture": "bed chair couch table wardrobe",
    "insects": "bee beetle butterfly caterpillar cockroach",
    "large_carnivores": "bear leopard lion tiger wolf",
    "large_man-made_outdoor_things": "bridge castle house road skyscraper",
    "large_natural_outdoor_scenes": "cloud forest mountain plain sea",
    "large_omnivores_and_herbivores": "camel cattle chimpanzee elephant kangaroo",
    "medium_mammals": "fox porcupine possum raccoon skunk",
    "non-insect_invertebrates": "crab lobster snail spider worm",
    "people": "baby boy girl man woman",
    "reptiles": "crocodile dinosaur lizard snake turtle",
    "small_mammals": "hamster mouse rabbit shrew squirrel",
    "trees": "maple_tree oak_tree palm_tree pine_tree willow_tree",
    "vehicles_1": "bicycle bus motorcycle pickup_truck train",
    "vehicles_2": "lawn_mower rocket streetcar tank tractor",
}
SUPERCLASSES = {name: above for above, names in _MEMBERS.items() for name in names.split()}
_CIFAR_100 = {"train": ["train"], "test": ["test"]}
_CIFAR_10 = {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]}
_PARTS = ("train", "test", "meta", "batches.meta", "test_batch", *_CIFAR_10["train"])
_MOST_MEMBERS = 1000


class _ArraysOnly(pickle.Unpickler):
    """The archive is made of pickles, which could otherwise run any code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in (("numpy", "ndarray"), ("numpy", "dtype"), ("_codecs", "encode")):
            return super().find_class(module, name)
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "_reconstruct":
            return np.zeros(0).__reduce__()[0]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which no CIFAR file does")


def _unpickled(data: bytes) -> Any:
    # The unpickler allocates its memo up to the highest index in the pickle, so a few bytes could exhaust memory.
    for count, (step, number, _) in enumerate(pickletools.genops(data)):
        if step.name.endswith("PUT") and isinstance(number, int) and number > count:
            raise pickle.UnpicklingError("it numbers more objects than it holds")
    return _ArraysOnly(io.BytesIO(data), encoding="latin1").load()


def is_cifar(path: Path) -> bool:
    """The Python version of CIFAR-10 or CIFAR-100, as downloaded or unpacked."""
    if path.is_dir():
        return (path / "meta").is_file() or (path / "batches.meta").is_file()
    return path.name.lower().endswith((".tar.gz", ".tgz", ".tar"))


def read_cifar(path: Path) -> dict[str, tuple[NDArray[np.uint8], list[str], list[str]]]:
    """For train and test: the pixels, each image's class, and its file name."""
    try:
        parts = {name: _unpickled(data) for name, data in _parts(path).items()}
        if "meta" in parts:
            names, splits, labels = parts["meta"]["fine_label_names"], _CIFAR_100, "fine_labels"
        else:
            names, splits, labels = parts["batches.meta"]["label_names"], _CIFAR_10, "labels"
        found = {}
        for split, batches in splits.items():
            # A pickle can declare an array of any size in a few bytes.
            limits.check_size(path, sum(parts[name]["data"].nbytes for name in batches), "unpacks to")
            pixels = np.concatenate([parts[name]["data"] for name in batches]).astype(np.uint8).reshape(-1, 3, 32, 32)
            classes = [names[label] for name in batches for label in parts[name][labels]]
            files = [file for name in batches for file in parts[name]["filenames"]]
            if not len(pixels) == len(classes) == len(files):
                raise ValueError("its labels do not match its images")
            found[split] = pixels, classes, files
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise any kind, and ask for any amount of memory
        raise InputError(
            "{} is not CIFAR's Python archive, or is damaged ({}: {}). Give cifar-100-python.tar.gz, or a folder with "
            "train and test images.",
            path,
            type(error).__name__,
            first_line(error),
        ) from error
    return found


def _parts(path: Path) -> dict[str, bytes]:
    if path.is_dir():
        files = [path / name for name in _PARTS if (path / name).is_file()]
        for file in files:
            limits.check_size(file, file.stat().st_size, limit=limits.LARGEST_IMAGE_FILE)
        return {file.name: file.read_bytes() for file in files}
    limits.check_size(path, path.stat().st_size)
    parts = {}
    with tarfile.open(path) as archive:
        # Passing over a member unpacks it too, so each is measured by its header first.
        for count, member in enumerate(archive):
            limits.check_size(f"{path}: {member.name}", member.size, "unpacks to", limits.LARGEST_IMAGE_FILE)
            limits.check_size(path, member.offset_data + member.size, "unpacks to")
            if count >= _MOST_MEMBERS:
                raise ValueError(f"it has more than the limit of {_MOST_MEMBERS:,} members")
            name = PurePosixPath(member.name).name
            if member.isfile() and name in _PARTS and (content := archive.extractfile(member)):
                parts[name] = content.read()
    return parts
