"""Find a pretrained sentence encoder, and run it. Only its weights and settings are read."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors.numpy
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from polytask.errors import PolytaskError
from polytask.model import hashes
from polytask.model.arrays import Floats, Index
from polytask.model.store import in_chunks
from polytask.report.progress import progress_bar
from polytask.text.bert import Bert

_WEIGHTS = ("onnx/model.onnx", "model.onnx", "model.safetensors")
_SETTINGS = ("tokenizer.json", "config.json", "1_Pooling/config.json", "sentence_bert_config.json")
_LENGTH, _BATCH = 256, 1024  # tokens of a text, unless its encoder says otherwise, and of a batch
_REMEMBERED, _FEW_BATCHES = 100_000, 4  # The first counts texts.


class Pretrained:
    """An encoder in memory. It remembers its answers, so that refits embed no text again."""

    def __init__(self, folder: Path, weights: str) -> None:
        from tokenizers import Tokenizer, Truncation

        self.weights, digest = weights, hashlib.sha256()
        for path in _files(folder, weights):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        self.digest = digest.hexdigest()
        config: dict[str, Any] = {}
        for path in filter(Path.is_file, (folder / name for name in _SETTINGS[1:])):
            config |= json.loads(path.read_bytes())
        tokenizer = Tokenizer.from_file(str(folder / _SETTINGS[0]))
        length = config.get("max_seq_length") or _LENGTH
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=length)
        self._tokenizer, self._takes_first = (
            tokenizer.compile(),
            config.get("pooling_mode_cls_token"),
        )
        self._network = (_onnx if weights.endswith(".onnx") else _bert)(folder / weights, config)
        self._known: dict[int, Floats] = {}

    def __call__(self, texts: Sequence[str]) -> Annotated[Floats, "texts width"]:
        """Embed distinct texts, with unit length."""
        keys = hashes.of_ids(texts).tolist()
        found = [self._known.get(key) for key in keys]
        new = [i for i, vector in enumerate(found) if vector is None]
        encoded = self._tokenizer.encode_batch([texts[i] for i in new])
        tokens = dict(zip(new, (each.ids for each in encoded), strict=True))
        # Texts of one length need no padding, so none depends on which others came with it.
        alike = groupby(sorted(new, key=lambda i: len(tokens[i])), lambda i: len(tokens[i]))
        batches = [some for n, all_ in alike for some in in_chunks([*all_], 1 + _BATCH // n)]
        inputs = (np.array([tokens[i] for i in some]) for some in batches)
        for some, vectors in zip(batches, self._run(inputs, len(batches)), strict=True):
            for i, vector in zip(some, vectors, strict=True):
                found[i] = vector
                if len(self._known) < _REMEMBERED:
                    self._known[keys[i]] = vector
        return np.array(found)

    def _run(self, batches: Iterable[Index], count: int) -> Iterator[Floats]:
        """Embed batches on all cores, with a progress bar. A server's single row needs neither."""
        if count < _FEW_BATCHES:
            yield from map(self._pooled, batches)
            return
        parallel = Parallel(-1, require="sharedmem", return_as="generator")
        with threadpool_limits(1), progress_bar(shown=True) as progress:
            for done, vectors in enumerate(parallel(map(delayed(self._pooled), batches))):
                progress("Embedding texts", done / count)
                yield vectors

    def _pooled(self, tokens: Index) -> Floats:
        states = self._network(tokens)
        vectors = states[:, 0] if self._takes_first else states.mean(1)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _files(folder: Path, weights: str) -> list[Path]:
    return [path for name in (weights, *_SETTINGS) if (path := folder / name).is_file()]


def _onnx(path: Path, config: dict[str, Any]) -> Callable[[Index], Floats]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def run(tokens: Index) -> Floats:
        given = {
            "input_ids": tokens,
            "attention_mask": 1 + 0 * tokens,
            "token_type_ids": 0 * tokens,
        }
        return session.run(None, {each.name: given[each.name] for each in session.get_inputs()})[0]

    return run


def _bert(path: Path, config: dict[str, Any]) -> Bert:
    if (config.get("model_type"), config.get("hidden_act")) != ("bert", "gelu"):
        raise ValueError(
            "only BERT runs from safetensors, and any other encoder needs an ONNX file"
        )
    weights = safetensors.numpy.load_file(path).items()
    return Bert(config, {k.removeprefix("bert."): v.astype(np.float32) for k, v in weights})


@lru_cache(2)
def _loaded(folder: Path, weights: str, changed: tuple[int, ...]) -> Pretrained:
    """Load an encoder once, unless its files have changed."""
    return Pretrained(folder, weights)


def _downloaded(name: str, weights: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    with disable_progress_bars(), progress_bar(shown=True) as progress:  # theirs would fill a log
        progress("Fetching the text model", 0.0)
        return Path(snapshot_download(name, allow_patterns=[weights, *_SETTINGS]))


def open_encoder(name: str, weights: str | None = None) -> Pretrained:
    """Open a folder or a model of the Hugging Face hub, with these weights or the first it has."""
    try:
        for wanted in [weights] if weights else _WEIGHTS:
            if not (folder := Path(name).expanduser()).is_dir():
                folder = _downloaded(name, wanted)
            if (folder / wanted).is_file():
                changed = tuple(path.stat().st_mtime_ns for path in _files(folder, wanted))
                return _loaded(folder.resolve(), wanted, changed)
        raise ValueError(f"it has no file {weights or ' or '.join(_WEIGHTS)}")
    except ImportError as error:
        raise PolytaskError(
            f"text_model needs {error.name}, which is not installed. Install polytask with its "
            "extra `text`."
        ) from None
    except Exception as error:  # each library has errors of its own
        raise PolytaskError(
            f"Cannot open the text model {name!r}, as a folder or on the Hugging Face hub: "
            f"{str(error).strip().splitlines()[0]}"
        ) from None
