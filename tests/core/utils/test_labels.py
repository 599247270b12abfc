"""Shortened labels fit, are unique, and keep what distinguishes the names."""

import random
import re
from itertools import product

import pytest

from imfas_core.utils.labels import has_suffix, shorten_labels

GRID = list(product(("0.1", "0.01", "0.001", "0.0001", "1e-05"), ("0.1", "0.01"), ("32", "320")))


def test_shorten_labels_keeps_difference_in_middle_of_names():
    rates = ("lr0.1", "lr0.01", "lr0.003")
    names = [f"resnet50_imagenet_strong_augment_{rate}_cosine_warmup5_batch256_final" for rate in rates]

    labels = shorten_labels(names).values()

    assert all(f"{rate}_" in label for rate, label in zip(rates, labels, strict=True))


def test_shorten_labels_prefers_varying_hyperparameters():
    pairs = list(product((0.1, 0.25), (64, 128)))
    names = [
        f"activation=relu, batch_size=32, dropout={dropout}, optimizer=adamw, width={width}"
        for dropout, width in pairs
    ]

    for (dropout, width), label in zip(pairs, shorten_labels(names).values(), strict=True):
        assert f"dropout={dropout}" in label
        assert f"width={width}" in label


@pytest.mark.parametrize("width", range(8, 26))
def test_shorten_labels_never_cuts_inside_short_numbers(width):
    names = [f"model_lr{rate}_wd{decay}_bs{size}_final" for rate, decay, size in GRID]

    for values, label in zip(GRID, shorten_labels(names, width).values(), strict=True):
        assert set(re.findall(r"[\d.]+(?:e-\d+)?", label.partition("#")[0])) <= set(values)


def test_shorten_labels_keeps_all_differing_numbers_that_fit():
    names = [f"model_lr{rate}_wd{decay}_bs{size}_final" for rate, decay, size in GRID]

    for values, label in zip(GRID, shorten_labels(names, 19).values(), strict=True):
        assert tuple(re.findall(r"[\d.]+(?:e-\d+)?", label)) == values


def test_shorten_labels_keeps_exponent_of_long_numbers():
    labels = shorten_labels(["lr=1.23456789012e-05", "lr=4.56789012345e-03"], 13)

    assert list(labels.values()) == ["…1.23456…e-05", "…4.56789…e-03"]


@pytest.mark.parametrize("width", range(11, 19))
def test_shorten_labels_keeps_start_of_names_that_differ_by_one_letter(width):
    singular, plural = shorten_labels(["ExtraTreeClassifier", "ExtraTreesClassifier"], width).values()

    assert singular.startswith("ExtraTreeC")
    assert plural.startswith("ExtraTrees")


def test_shorten_labels_leaves_fitting_name_that_resembles_a_label():
    labels = shorten_labels(["abcdefg…", "abcdefghijkl", "", "abcdefg…"], 8)

    assert labels["abcdefg…"] == "abcdefg…"
    assert labels[""] == ""
    assert len(set(labels.values())) == 3


def test_has_suffix_ignores_a_number_sign_in_the_name():
    assert has_suffix("lr0.0001_wd0.01", "…0.01#2")
    assert not has_suffix("a long name #2", "a…name #2")


@pytest.mark.parametrize("seed", range(20))
def test_labels_fit_are_unique_and_independent_of_order(seed):
    rng = random.Random(seed)
    tokens = ["a", "aaaaaaaaaaaaaaaa", "Tree", "_", ", ", "lr=", "0.001", "1", "学习率", "\n", "/"]
    names = ["".join(rng.choices(tokens[: rng.randint(2, 11)], k=rng.randint(0, 14))) for _ in range(50)]
    width = rng.randint(8, 40)

    labels = shorten_labels(names, width)

    assert len(set(labels.values())) == len(set(names))
    assert labels == shorten_labels(reversed(names), width)
    for name, label in labels.items():
        assert len(label) <= width
        pattern = ".+".join(map(re.escape, label.partition("#")[0].split("…")))
        assert re.fullmatch(pattern, name, re.DOTALL)
