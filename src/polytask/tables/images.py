"""Image files, alone or in a folder for each class."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from polytask.errors import PolytaskError, warn


def find_images(folder: Path) -> list[Path]:
    """At any depth, and not counting hidden files."""
    endings = {
        ending for ending, kind in Image.registered_extensions().items() if kind in Image.OPEN
    }
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    images = [path for path in files if path.suffix.lower() in endings]
    if not images:
        raise PolytaskError(f"{folder} holds no image files.")
    if others := sorted(set(files) - set(images)):
        warn(f"Skipped {len(others):,} file(s) that are not images, first {others[0]}.")
    return images


def folder_labels(folder: Path, images: Sequence[Path]) -> list[str]:
    """An image's class is the folder that it lies in."""
    if loose := [path for path in images if path.parent == folder]:
        raise PolytaskError(
            f"{loose[0]} is not in a class's folder. Give each class its own folder."
        )
    return [path.parent.relative_to(folder).as_posix() for path in images]


def read_images(
    paths: Sequence[Path], size: Sequence[int], channels: int | None
) -> NDArray[np.uint8]:
    """(images, height, width, channels). With no `channels`, it has one if all are grey."""
    images = np.stack([_read(path, (size[1], size[0])) for path in paths])
    if channels == 1 or (channels is None and not np.ptp(images, axis=3).any()):
        return images.mean(3, keepdims=True).round().astype(np.uint8)
    return images


def _read(path: Path, size: tuple[int, int]) -> NDArray[np.uint8]:
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # converting would cut these off at 255
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            paper = Image.new("RGBA", image.size, "white")
            flat = Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise PolytaskError(f"Cannot read the image {path}: {error}") from None
    return np.asarray(flat.resize(size, Image.Resampling.LANCZOS))
