"""Few-shot accuracy on Omniglot, beside pytorch-metric-learning. Each run trains on one thread.

Usage: omniglot.py [softmax] [exponential] [peer] [lake-softmax] [lake-exponential]
The peer trains for as many processor seconds as `softmax` did, so that must come before it.

Or: omniglot.py float32, which times `softmax` on all cores as if the processor had no bfloat16.
"""

from __future__ import annotations

import sys
import time
from unittest.mock import patch

import numpy as np
import torch
from pytorch_metric_learning.losses import SupConLoss

import polytask
from polytask.fewshot import training as metric_training
from polytask.fewshot.embedders import ImageEmbedder
from polytask.fewshot.episodes import score_episodes
from polytask.fewshot.features import ImageFeatures
from polytask.training.learners.adam import warm_then_cool
from sets import DATA

STEPS = 5000
RUNS = ("softmax", "peer", "exponential", "lake-softmax", "lake-exponential")


def learner(loss: str, images: np.ndarray, labels: np.ndarray) -> polytask.FewShotClassifier:
    model = polytask.FewShotClassifier(loss=loss, augment="turns", n_steps=STEPS, random_state=0)
    return model.fit(images, labels)


def peer(images: np.ndarray, labels: np.ndarray, seconds: float):
    """The same trunk, batches, augmentation and precision, with the library's SupCon loss."""
    torch.manual_seed(0)
    start, features = time.process_time(), ImageFeatures.fit(images)
    network, loss = ImageEmbedder(1, images.shape[-1], 128), SupConLoss()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, betas=(0.9, 0.99))
    numbered, rng = np.unique(labels, return_inverse=True)[1], np.random.default_rng(0)
    rows = np.arange(len(labels))
    for x, y in metric_training.class_batches(features(images), numbered, rows, "turns", rng):
        if (done := (time.process_time() - start) / seconds) >= 1:
            break
        optimiser.param_groups[0]["lr"] = 0.004 * warm_then_cool(done)
        with metric_training.half_precision(network, x.device):
            points = metric_training.run(network, x)
        loss(points, y).backward()
        optimiser.step()
        optimiser.zero_grad()
    return lambda x: metric_training.embed(network, features(x), on_sphere=True).numpy()


def report_episodes(embed, data) -> None:
    for part in ("val", "test"):
        rows = data["vinyals_split"] == part
        points, labels = embed(data["images"][rows]), data["character"][rows]
        for ways, shots in ((5, 1), (5, 5), (20, 1), (20, 5)):
            rng = np.random.default_rng(0)
            print(f"  {part}:", score_episodes(points, labels, ways, shots, 2000, rng))
    turned = [embed(np.rot90(data["images"][rows], k, (1, 2))) for k in range(4)]
    labels = np.concatenate([4 * labels.astype(int) + k for k in range(4)])
    score = score_episodes(np.concatenate(turned), labels, 20, 1, 2000, np.random.default_rng(0))
    print("  test, with each quarter turn as a class, as in published figures:", score)


def report_lake(model: polytask.FewShotClassifier) -> None:
    runs = np.load(DATA / "omniglot28_lake_runs.npz")
    right = [
        model.adapt(support, np.arange(len(support)), replace=True).predict(query) == y
        for support, query, y in zip(runs["support"], runs["query"], runs["y"], strict=True)
    ]
    print(f"  Lake's {len(right)} runs: {np.mean(right):.2%}")


def in_float32() -> None:
    data, start = dict(np.load(DATA / "omniglot28.npz")), time.perf_counter()
    rows = data["vinyals_split"] == "train"
    with patch.object(metric_training, "has_native_bfloat16", return_value=False):
        model = learner("softmax", data["images"][rows], data["character"][rows])
        print(f"float32: trained for {(time.perf_counter() - start) / 60:.1f} minutes")
        report_episodes(model.transform, data)


def main(runs: list[str]) -> None:
    torch.set_num_threads(1)
    data, seconds = dict(np.load(DATA / "omniglot28.npz")), {}
    for run in runs:
        is_lake, start = run.startswith("lake-"), time.process_time()
        rows = data["lake_split"] == "background" if is_lake else data["vinyals_split"] == "train"
        images, labels = data["images"][rows], data["character"][rows]
        if run == "peer":
            embed = peer(images, labels, seconds["softmax"])
        else:
            model = learner(run.removeprefix("lake-"), images, labels)
            embed = model.transform
        seconds[run] = time.process_time() - start
        print(f"{run}: trained for {seconds[run]:.0f} processor seconds")
        report_lake(model) if is_lake else report_episodes(embed, data)
        sys.stdout.flush()


if __name__ == "__main__":
    if sys.argv[1:] == ["float32"]:
        in_float32()
    else:
        main(sys.argv[1:] or list(RUNS))
