"""Short labels that still distinguish names, for terminals, figures and pages."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from os.path import commonprefix

ELLIPSIS = "…"
# `head` and `exponent` give a number's magnitude. An integer of over ten digits is an ID, and may be cut.
NUMBER = re.compile(r"(?<!\d)(?P<head>\d{1,10}(?!\d)(?:\.0*\d{1,3})?)\d*(?P<exponent>(?:[eE][-+]?\d{1,3})?)")
# A word is a number or a piece of camelCase. A field is a `key=value` pair, or what separators enclose.
WORD = re.compile(r"\d+(?:\.\d{1,5})?|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|.", re.DOTALL)
FIELD = re.compile(r"[^\s,;/=]{1,40}=[^\s,;/]*[,;]? ?|[^\s,;/_]+[\s,;/_]*")


def shorten_labels(names: Iterable[str], width: int = 30) -> dict[str, str]:
    """Return a unique label for each name.

    A name that fits is unchanged. A longer one keeps, in order of priority, the words in which it differs
    from the other names, the fields that not all names share, and its ends. A number is never cut so that
    it reads as another magnitude. Labels that would still be equal get the suffixes "#2", "#3", ...

    Args:
        names: Any strings. Duplicates get one entry.
        width: The maximum number of characters, at least 8.
    """
    distinct_names = list(dict.fromkeys(names))
    branch_indices = _find_branch_indices(distinct_names)
    field_counts = Counter(field for name in distinct_names for field in set(FIELD.findall(name)))
    shared_fields = {field for field, count in field_counts.items() if count == len(distinct_names)}

    labels = {name: name for name in distinct_names if len(name) <= width}
    used_labels = set(labels)
    suffix_number = 1
    for name in sorted(set(distinct_names) - used_labels):
        label = _shorten_name(name, branch_indices[name], shared_fields, width)
        while label in used_labels:
            suffix_number += 1
            suffix = f"#{suffix_number}"
            label = _shorten_name(name, branch_indices[name], shared_fields, width - len(suffix)) + suffix
        labels[name] = label
        used_labels.add(label)
    return {name: labels[name] for name in distinct_names}


def has_suffix(name: str, label: str) -> bool:
    """Return whether `shorten_labels` had to number `label`, as too little of `name` fitted."""
    return re.search(r"#\d+$", label) is not None and not name.endswith(label.rpartition(ELLIPSIS)[2])


def _find_branch_indices(names: list[str]) -> dict[str, list[int]]:
    """Return the character indices at which each name branches in the trie of `names`, the deepest first."""
    branch_indices: dict[str, list[int]] = defaultdict(list)
    groups = [sorted(names)]
    while groups:
        group = groups.pop()
        if len(group) < 2:
            continue
        index = len(commonprefix([group[0], group[-1]]))  # noqa: RUF071 (these are not paths)
        for name in group:
            branch_indices[name].insert(0, min(index, len(name) - 1))
        groups += [list(subgroup) for _, subgroup in groupby(group, itemgetter(slice(index, index + 1)))]
    return branch_indices


class _Selection:
    """The characters of `name` that its label of at most `width` characters retains."""

    def __init__(self, name: str, width: int) -> None:
        self._name = name
        self._width = width
        self._indices: set[int] = set()
        # Any character of a number brings that number's head and exponent with it.
        self._companions: dict[int, list[int]] = {}
        for match in NUMBER.finditer(name):
            magnitude_indices = [*range(*match.span("head")), *range(*match.span("exponent"))]
            self._companions |= dict.fromkeys(range(*match.span()), magnitude_indices)

    def try_add(self, span: Iterable[int]) -> bool:
        """Add the character indices of `span` if the label then still fits, and return whether it does."""
        indices = set(self._indices)
        for index in span:
            indices.update([index, *self._companions.get(index, ())])
        fits = len(indices) + len(self._find_ellipsis_indices(indices)) <= self._width
        if fits:
            self._indices = indices
        return fits

    def add_first_fitting(self, spans: Iterable[range]) -> None:
        """Add the first of `spans` that fits."""
        for span in spans:
            if self.try_add(span):
                return

    def add_while_fitting(self, spans: Iterable[range]) -> None:
        """Add `spans` in order, up to the first that does not fit."""
        for span in spans:
            if not self.try_add(span):
                return

    def format_label(self) -> str:
        """Return the retained characters, with an ellipsis for each omitted run of characters."""
        indices = sorted(self._indices | self._find_ellipsis_indices(self._indices))
        return "".join(self._name[index] if index in self._indices else ELLIPSIS for index in indices)

    def _find_ellipsis_indices(self, indices: set[int]) -> set[int]:
        """Return the first index of each run of characters that `indices` omits."""
        return {0, *(index + 1 for index in indices)} - indices - {len(self._name)}


def _find_span(spans: list[range], index: int) -> range:
    """Return the span that contains `index`, or else that one character."""
    return next((span for span in spans if index in span), range(index, index + 1))


def _shorten_name(name: str, branch_indices: list[int], shared_fields: set[str], width: int) -> str:
    """Retain spans of `name` in order of priority, for as long as they fit in `width`."""
    words = [range(*match.span()) for match in WORD.finditer(name)]
    fields = [range(*match.span()) for match in FIELD.finditer(name)]
    selection = _Selection(name, width)
    # Every branch gets its minimum (one character, or one number) before any gets its whole word.
    for index in branch_indices:
        follows_number = index > 0 and name[index - 1].isdigit() and not name[index].isdigit()
        selection.try_add([index - follows_number])
    for index in branch_indices:
        # A branch right after a word belongs to that word: "Tree|Classifier" differs from "Tree|s".
        follows_word = index > 0 and name[index - 1].isalnum()
        start = _find_span(words, index - follows_word).start
        stop = index + 1 if start < index and name[index].isupper() else _find_span(words, index).stop
        selection.add_first_fitting([range(start, stop), range(start, index + 1)])
    for index in branch_indices:
        selection.try_add(range(_find_span(fields, index).start, index))
    selection.add_while_fitting(
        field for field in fields if name[field.start : field.stop] not in shared_fields
    )
    if fields and len(fields[-1]) <= width // 3:
        selection.try_add(fields[-1])
    selection.add_while_fitting(range(index, index + 1) for index in range(len(name)))
    return selection.format_label()
