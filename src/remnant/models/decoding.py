"""From token ids back to their text."""

from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby

from tokenizers import Tokenizer

from remnant.core.errors import InputError
from remnant.core.runtime import Runtime
from remnant.data.training_files import Decode
from remnant.models.checkpoints.checkpoint import locate


@dataclass(frozen=True)
class Decoder:
    special: Container[int]
    decode: Callable[[list[int]], str]
    size: int

    def passages(self, row: Sequence[int]) -> list[str]:
        """The text between special tokens, which pad a row and part its turns and its packed records."""
        runs = groupby(row, lambda token: token >= 0 and token not in self.special)
        return [self.decode(list(run)) for is_text, run in runs if is_text]


def decoder_for(own: str | None, models: Sequence[str], runtime: Runtime) -> Decoder | None:
    """From the trainer's `own` tokenizer, as JSON. A trainer that is fed token ids has none, but these `models` may."""
    if own:
        # A newer library's tokenizer may be unreadable here, and the library raises nothing more specific.
        with suppress(Exception):
            tokenizer = Tokenizer.from_str(own)
            special = {token for token, added in tokenizer.get_added_tokens_decoder().items() if added.special}
            return Decoder(special, tokenizer.decode, tokenizer.get_vocab_size())
    from remnant.models.local.loading import load_tokenizer

    for source in models:
        with suppress(InputError):
            loaded = load_tokenizer(locate(source, runtime, needs_weights=False), runtime)
            return Decoder(set(loaded.all_special_ids), partial(loaded.decode, skip_special_tokens=True), len(loaded))
    return None


def decoding_with(models: Iterable[str | None], runtime: Runtime) -> Decode:
    """For training files that hold token ids. A tokenizer is loaded only if one does."""
    return _Decoding(list(filter(None, [runtime.tokenizer, *models])), runtime)


@dataclass(frozen=True)
class _Decoding:
    models: Sequence[str]
    runtime: Runtime

    def __call__(self, ids: Sequence[int]) -> str | None:
        # Ids beyond its vocabulary are another tokenizer's, and would give other words.
        decoder = self._decoder
        return "\n".join(decoder.passages(ids)) if decoder and max(ids) < decoder.size else None

    @cached_property
    def _decoder(self) -> Decoder | None:
        return decoder_for(None, self.models, self.runtime)
