"""Few-shot accuracy on Omniglot, beside pytorch-metric-learning. It uses a GPU if there is one.

Usage: omniglot.py [STEPS] [softmax] [exponential] [peer] [lake-softmax] [lake-exponential]
The peer trains for as many processor seconds as `softmax` did, so that must come before it.
"""

from __future__ import annotations

import sys
import time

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

STEPS = next((int(word) for word in sys.argv[1:] if word.isdigit()), 5000)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
RUNS = ("softmax", "peer", "exponential", "lake-softmax", "lake-exponential")


def learner(loss: str, images: np.ndarray, labels: np.ndarray) -> polytask.FewShotClassifier:
    model = polytask.FewShotClassifier(
        loss=loss, augment="turns", n_steps=STEPS, device=DEVICE, random_state=0
    )
    return model.fit(images, labels)


def peer(images: np.ndarray, labels: np.ndarray, seconds: float):
    """The same trunk, batches, augmentation and precision, with the library's SupCon loss."""
    torch.manual_seed(0)
    start, features = time.process_time(), ImageFeatures.fit(images)
    network, loss = ImageEmbedder(1, images.shape[-1], 128).to(DEVICE), SupConLoss()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, betas=(0.9, 0.99))
    numbered, rng = np.unique(labels, return_inverse=True)[1], np.random.default_rng(0)
    rows = np.arange(len(labels))
    for x, y in metric_training.class_batches(
        features(images).to(DEVICE), numbered, rows, "turns", rng
    ):
        if (done := (time.process_time() - start) / seconds) >= 1:
            break
        optimiser.param_groups[0]["lr"] = 0.004 * warm_then_cool(done)
        with metric_training.half_precision(network, x.device):
            points = metric_training.run(network, x)
        loss(points, y).backward()
        optimiser.step()
        optimiser.zero_grad()
    return lambda x: metric_training.embed(network.cpu(), features(x), on_sphere=True).numpy()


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
    main([word for word in sys.argv[1:] if not word.isdigit()] or list(RUNS))
