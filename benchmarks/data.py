"""Seeded samples for the real models. They are made up or cut from what Python packages ship."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import models
import numpy as np

Sample = dict[str, np.ndarray]

SUBJECTS = ["the film", "this sequel", "the cast", "her debut", "the script", "the score", "its ending"]
VERBS = ["is", "seems", "turns out to be", "is not always", "is never quite", "tries hard to be"]
QUALITIES = [
    "dull",
    "charming",
    "long",
    "clever",
    "loud",
    "familiar",
    "strange",
    "honest",
    "thin",
    "warm",
    "modest",
    "bleak",
    "slick",
    "odd",
]
JOINS = [", but", ", and", ", although", ", yet somehow", "; still ,"]


def write(folder: Path, samples: Iterable[Sample]) -> Path:
    """One file for each sample."""
    folder.mkdir()
    for number, sample in enumerate(samples):
        np.savez(folder / f"{number:04}.npz", **sample)
    return folder


def tokens(ids: list[int]) -> Sample:
    return {"input_ids": np.array([ids]), "attention_mask": np.ones((1, len(ids)), np.int64)}


def reviews(count: int) -> Iterator[Sample]:
    """Made-up reviews, many of them of mixed opinion, so that some labels are close calls."""
    from tokenizers import BertWordPieceTokenizer

    tokenizer = BertWordPieceTokenizer(str(models.from_hub(models.SST2, "vocab.txt")))
    random = np.random.default_rng(0)
    for _ in range(count):
        clauses = [
            " ".join(random.choice(words) for words in (SUBJECTS, VERBS, QUALITIES))
            for _ in range(random.integers(2, 5))
        ]
        text = clauses[0] + "".join(f"{random.choice(JOINS)} {clause}" for clause in clauses[1:])
        yield tokens(tokenizer.encode(f"{text} .").ids)


def passages(repository: str, count: int, length: int, skip: int = 0) -> Iterator[Sample]:
    """Passages of Python's language reference, each from a paragraph of its own."""
    from pydoc_data.topics import topics

    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(models.from_hub(repository, "tokenizer.json")))
    paragraphs = [" ".join(text.split()) for topic in topics.values() for text in topic.split("\n\n")]
    encoded = (tokenizer.encode(text).ids for text in dict.fromkeys(paragraphs) if text[:1].isupper())
    long_enough = [ids[:length] for ids in encoded if len(ids) >= length]
    assert len(long_enough) >= skip + count
    return map(tokens, long_enough[skip : skip + count])


def photos(count: int, seed: int) -> Iterator[Sample]:
    """Random crops of scikit-image's sample photographs, normalized as for ImageNet."""
    import skimage

    pictures = [getattr(skimage.data, name)() for name in ("astronaut", "chelsea", "coffee", "rocket")]
    pictures.append(skimage.data.stereo_motorcycle()[0])
    random = np.random.default_rng(seed)
    for number in range(count):
        picture = pictures[number % len(pictures)]
        side = int(random.uniform(0.6, 1) * min(picture.shape[:2]))
        top, left = (random.integers(size - side + 1) for size in picture.shape[:2])
        crop = skimage.transform.resize(picture[top : top + side, left : left + side], (224, 224))
        normalized = (crop - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        yield {"pixel_values": np.float32(normalized.transpose(2, 0, 1)[None])}
