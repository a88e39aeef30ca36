"""Labelled images, from class folders, zips of them, or CIFAR's archive."""

import hashlib
import io
import pickle
import pickletools
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from remnant.core import limits, progress
from remnant.core.errors import InputError, first_line, listing
from remnant.core.hashing import digest
from remnant.core.records import Bools, Ints
from remnant.core.text import composed
from remnant.data.documents import TEXT_ENDINGS
from remnant.data.readers.header import Columns
from remnant.data.readers.reader import DOCUMENT_ENDINGS, read_records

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
_ENDINGS = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
# Passing over these would leave a part of the forget set unaudited.
_OTHER_ENDINGS = (".heic", ".heif", ".avif", ".jxl", ".dng")
_TEST_NAMES = ("test", "val", "valid", "validation")
_DAMAGE = (OSError, ValueError, SyntaxError, RuntimeError, EOFError, TypeError, zlib.error, zipfile.BadZipFile)
_Reader = Callable[[], bytes]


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


@dataclass(frozen=True, eq=False)
class Images:
    """`pixels` is (image, channel, row, column). An image's name is its class and file, as in "rocket/a.png"."""

    pixels: NDArray[np.uint8]
    classes: NDArray[np.str_]
    names: NDArray[np.str_]

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, chosen: Bools | Ints) -> "Images":
        return Images(self.pixels[chosen], self.classes[chosen], self.names[chosen])

    @cached_property
    def hashes(self) -> list[str]:
        return [hashlib.sha256(image.tobytes()).hexdigest()[:32] for image in self.pixels]

    @property
    def fingerprint(self) -> str:
        return digest(self.hashes, self.classes.tolist())


def holds_images(path: Path) -> bool:
    """Whether it is a zip or a folder of images. A folder of documents with a stray picture is neither."""
    if not path.is_dir():
        return path.suffix.lower() == ".zip"
    names = [file.name.lower() for file in path.rglob("*")]
    documents = sum(name.endswith(TEXT_ENDINGS + DOCUMENT_ENDINGS) for name in names)
    return sum(map(_is_image, names)) >= max(1, documents)


def read_images(path: Path, size: int | None, keep: Sequence[str] = (), most: int | None = None) -> Images:
    """Each image's class is the folder that it lies in. `most` takes the first of each class, by name.

    Images are made square, of `size` pixels or else as wide as the first.
    """
    with _files(path) as readers:
        files = _images_among(readers, path)
        places = {name: PurePosixPath(unicodedata.normalize("NFC", name)) for name in files}
        if loose := [name for name, place in places.items() if not place.parent.name and path.is_file()]:
            raise InputError("{}: {} is in no folder. Put each class's images in a folder of its name.", path, loose[0])
        classes = {name: place.parent.name or path.resolve().name for name, place in places.items()}
        homes: dict[str, PurePosixPath] = {}
        for name, place in places.items():
            if homes.setdefault(classes[name], place.parent) != place.parent:
                raise InputError(
                    "{} has the class '{}' twice: {} and {}. Give one split.",
                    path,
                    classes[name],
                    homes[classes[name]],
                    place.parent,
                )
        names = sorted(files, key=lambda name: (classes[name], places[name].name))
        names = [names[at] for at in _kept([classes[name] for name in names], keep, most, path)]
        pixels = []
        with progress.task(f"reading {path}", len(names)) as advance:
            for name in names:
                image = _decoded(files[name], path, name, size, len(names))
                size = len(image)
                pixels.append(image)
                advance(1)
    labels = [classes[name] for name in names]
    shown = [f"{label}/{places[name].name}" for label, name in zip(labels, names, strict=True)]
    return Images(np.ascontiguousarray(np.stack(pixels).transpose(0, 3, 1, 2)), np.array(labels), np.array(shown))


def _decoded(read: _Reader, path: Path, name: str, size: int | None, count: int) -> NDArray[np.uint8]:
    """One of `count` images, as RGB pixels."""
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(read())) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I;16"):
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            size = size or image.width
            limits.check_size(path, count * 3 * size**2, "unpacks to", limits.MOST_IMAGE_BYTES)
            return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))
    except (*_DAMAGE, Image.DecompressionBombError) as error:
        raise InputError(
            "{}: {} is not a readable image ({}). Replace or remove it.", path, name, first_line(error)
        ) from error


def read_splits(path: Path, size: int, keep: Sequence[str] = (), most: int | None = None) -> tuple[Images, Images]:
    """Training and test images, from folders or zips of those names or from CIFAR. `most` limits the training set."""
    if not path.exists():
        raise InputError("{} does not exist. Give a folder with train and test images, or CIFAR's archive.", path)
    if is_cifar(path):
        if size != 32:
            raise InputError(
                "The images of {} have 32 pixels a side, not {}. Leave out 'size'; models resize for themselves.",
                path,
                size,
            )
        train, test = (
            Images(pixels, np.array(classes), np.array(list(map("/".join, zip(classes, files, strict=True)))))
            for pixels, classes, files in read_cifar(path).values()
        )
        return _selected(train, keep, most, path), _selected(test, keep, None, path)

    def split(names: Sequence[str]) -> Path:
        for place in (path / f"{name}{ending}" for name in names for ending in ("", ".zip")):
            if place.exists():
                return place
        held = listing(sorted(child.name for child in path.iterdir())) if path.is_dir() else "it is a file"
        raise InputError("{} has no {} folder or {}.zip. It holds: {}.", path, names[0], names[0], held)

    return read_images(split(["train"]), size, keep, most), read_images(split(_TEST_NAMES), size, keep)


def superclasses(path: Path) -> Mapping[str, str]:
    """From a superclasses.csv in or beside `path`, or else CIFAR-100's own."""
    for file in (path / "superclasses.csv", path.parent / "superclasses.csv"):
        if file.is_file():
            records = read_records(file, Columns((("fine_class", "superclass"),), {"class": "fine_class"}))
            return {
                composed(record.verbatim("fine_class").strip()): composed(record.verbatim("superclass").strip())
                for record in records
            }
    return SUPERCLASSES


def _is_image(name: str) -> bool:
    return name.lower().endswith(_ENDINGS)


def _selected(images: Images, keep: Sequence[str], most: int | None, path: Path) -> Images:
    order = np.lexsort((images.names, images.classes))
    return images[order[_kept(images.classes[order].tolist(), keep, most, path)]]


def _kept(classes: Sequence[str], keep: Sequence[str], most: int | None, path: Path) -> list[int]:
    if absent := sorted(set(keep) - set(classes)):
        raise InputError("{} has no class '{}'. It has: {}.", path, absent[0], ", ".join(sorted(set(classes))))
    by_class: dict[str, list[int]] = {}
    for at, name in enumerate(classes):
        by_class.setdefault(name, []).append(at)
    return [at for name, places in by_class.items() if not keep or name in keep for at in places[:most]]


def _image_bytes(file: Path) -> bytes:
    limits.check_size(file, file.stat().st_size, limit=limits.LARGEST_IMAGE_FILE)
    return file.read_bytes()


def _images_among(readers: dict[str, _Reader], path: Path) -> dict[str, _Reader]:
    # macOS leaves a hidden twin of every file in the archives that it makes.
    hidden = (".", "__MACOSX")
    shown = [name for name in readers if not any(part.startswith(hidden) for part in PurePosixPath(name).parts)]
    if unread := [name for name in shown if name.lower().endswith(_OTHER_ENDINGS)]:
        raise InputError("{}: {} is in a format that is not read. Save it as PNG or JPEG.", path, unread[0])
    if found := {name: readers[name] for name in shown if _is_image(name)}:
        return found
    raise InputError("{} holds no images. Put each class's images in a folder of its name.", path)


@contextmanager
def _files(path: Path) -> Iterator[dict[str, _Reader]]:
    """How to read each file, by its place inside `path`. A zip is never unpacked to disk."""
    if path.is_dir():
        files = (file for top in path.iterdir() for file in (top.rglob("*") if top.is_dir() else [top]))
        yield {file.relative_to(path).as_posix(): partial(_image_bytes, file) for file in files if file.is_file()}
        return
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise InputError(
            "{} is not a folder or a readable zip ({}). Check the path, or copy it again.", path, first_line(error)
        ) from error

    def read(entry: zipfile.ZipInfo) -> bytes:
        limits.check_size(f"{path}: {entry.filename}", entry.file_size, "unpacks to", limits.LARGEST_IMAGE_FILE)
        return archive.read(entry)

    with archive:
        entries = archive.infolist()
        limits.check_size(path, sum(entry.file_size for entry in entries), "unpacks to", limits.MOST_IMAGE_BYTES)
        yield {entry.filename.replace("\\", "/"): partial(read, entry) for entry in entries}
