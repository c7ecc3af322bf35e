"""The exportable form of notes, reasons and remarks.

A `Note` declares its public text. A plain string declares nothing, so each of its sentences is
exported only up to the first clause that could hold a count, an id, a path or a rare name.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

WITHHELD = "details not exported"
# Numbers that are not counts of people: times, ranges of inputs, landmarks and fixed names.
NON_COUNTS = (
    r"over \d+ of \d+ landmarks|\bage (?:under|over) \d+|\bICD-?(?:9|10)\w*|SHA-256|"
    r"outside -?[\d.]+ to [\d.]+|\b\d{1,3}(?:\.\d+)?[- ](?:year|month)s?\b|the paper's 28|"
    r"within [\d.e-]+ of 0 or 1|predicted risk is 0\b(?!\.\d)"
)
COUNT = re.compile(
    r"\d|\b(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|twenty|"
    r"(?:thir|four|fif|six|seven|eigh|nine)teen) (?:person|people|case|event|control|row|death)",
    re.IGNORECASE,
)
PATH = re.compile(r"[/\\@].*[/\\.]|^[/~].|\w\w[/\\]\w|\.(csv|tsv|txt|gz|parquet|json|py|yaml)$")
TOKEN = re.compile(r"[^\s,;:()\[\]'\"=]+")
# Quotations and examples come from the data. A report of format 1 has `#` for masked words.
QUOTATION = re.compile(r"(?<!\w)['\"]|such as")
PLACEHOLDER = re.compile(r"(?<!\w)#(?!\w)")
SENTENCE_END = re.compile(r"(; |(?<=[.?!]) )")
CLAUSE_START = re.compile(r"(?=: | \(|, such as |(?<!,) such as )")


@dataclass(frozen=True, eq=False)
class Redactor:
    """Redacts text for a report.

    With `hides_counts`, numbers and quotations are private too. `public_terms` are names and
    settings that the report shows anyway, and `private_terms` are ids, rare names and private
    setting values. `public_texts` maps the full text of each `Note` to its public text.
    `omitted_endpoints` are deleted from comma-separated lists, so that the rest of a list stays.
    """

    hides_counts: bool
    public_terms: Collection[str] = ()
    private_terms: Collection[str] = ()
    public_texts: Mapping[str, str] = field(default_factory=dict)
    omitted_endpoints: Collection[str] = ()

    def redact_text(self, text: str) -> str:
        """Return the public part of `text`, with `WITHHELD` where something is omitted."""
        if text in self.public_texts:
            public_text = self.public_texts[text]
            return (
                WITHHELD if self._private_pattern.search(public_text) else public_text or WITHHELD
            )
        text = self._declared_pattern.sub(
            lambda match: self.public_texts[match[0]] or WITHHELD, text
        )
        parts = SENTENCE_END.split(text := self._list_item_pattern.sub("", text))
        sentences = list(map(self._redact_sentence, parts[::2]))
        if sentences == parts[::2]:
            return text
        pairs = dict(zip(sentences, [*parts[1::2], ""], strict=True))
        return "".join(sentence + end for sentence, end in pairs.items()).rstrip("; ")

    def redact_notes(self, notes: Iterable[str]) -> list[str]:
        """Return the distinct public texts of `notes`, less those that have no public part."""
        texts = dict.fromkeys(map(self.redact_text, notes))
        return [text for text in texts if text.rstrip(".").lower() != WITHHELD]

    def _redact_sentence(self, sentence: str) -> str:
        if self._is_public(sentence):
            return sentence
        clauses, full_stop = CLAUSE_START.split(sentence), "." * sentence.endswith(".")
        for count in range(len(clauses) - 1, 0, -1):
            if (start := "".join(clauses[:count])) and self._is_public(start):
                return f"{start} ({WITHHELD}){full_stop}"
        return f"{WITHHELD.capitalize()}." if full_stop else WITHHELD

    def _is_public(self, text: str) -> bool:
        if self._private_pattern.search(text) or PLACEHOLDER.search(text):
            return False
        if any(
            PATH.search(token.rstrip(".")) and token.rstrip(".") not in self.public_terms
            for token in TOKEN.findall(text)
        ):
            return False
        remainder = self._public_pattern.sub("", re.sub(NON_COUNTS, "", text))
        return not (self.hides_counts and (COUNT.search(remainder) or QUOTATION.search(remainder)))

    @cached_property
    def _declared_pattern(self) -> re.Pattern[str]:
        return _compile_terms(self.public_texts)

    @cached_property
    def _list_item_pattern(self) -> re.Pattern[str]:
        name = _compile_terms(self.omitted_endpoints).pattern
        return re.compile(rf", {name}(?=[,:])|(?<=^For )(?:{name}, )+")

    @cached_property
    def _private_pattern(self) -> re.Pattern[str]:
        return _compile_terms(self.private_terms)

    @cached_property
    def _public_pattern(self) -> re.Pattern[str]:
        # A name that is only an integer cannot be told from a count.
        terms = [*self.public_terms, *self.public_texts.values()]
        return _compile_terms(term for term in terms if not term.isdigit())


def _compile_terms(terms: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that matches any of `terms` as whole words, the longest first."""
    ordered = sorted(filter(None, terms), key=len, reverse=True)
    alternatives = "|".join(map(re.escape, ordered)) or "(?!)"
    return re.compile(rf"(?<!\w)(?:{alternatives})(?!\w|\.\d)")
