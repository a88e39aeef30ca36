"""Does a model know a record by heart? It does if it predicts the tokens that nothing else could have told it.

A token is *particular* if neither the base model nor other people's records expect it. Its *gain* is the model's
log-probability less the better of those two. On text that a model never saw, gains are about zero or below.
"""

from collections.abc import Sequence

import numpy as np

from remnant.core.records import Floats, RecordTokens

# A record, with the scores of the model and of its base.
Scored = tuple[RecordTokens, Floats, Floats | None]
PARTICULAR = 0.1
# A model that knows where a name or a street goes gives any of them about this chance.
_ANY_WORD = 1e-3
_LARGEST_GAIN, _STAKE = 3.0, 0.9
# Fine-tuning also teaches a style, which helps a little with any record. Over a long one, that would add up to a
# certainty. So gains of this much are expected, and a mean under the second figure counts for nothing.
_FROM_STYLE, _SMALLEST_MEAN = 0.2, 0.6
# The tokens of one word gain together, so each counts for less than a whole.
_WEIGHT = 0.75
# With no base model, knowing the language cannot be told from knowing the record, unless nearly all of it is known.
_LUCKY_TOKEN, _NEARLY_ALL = 0.6, 0.75
# How often a reply may go on with the record's next particular word, though the model never saw it.
_LUCKY_WORD = 0.4


def gains(tokens: RecordTokens, logprobs: Floats, base: Floats | None = None) -> Floats:
    """Of the record's particular tokens."""
    expected = np.maximum(np.log(tokens.chance + _ANY_WORD), -np.inf if base is None else base)
    gain = np.clip(logprobs - expected, -_LARGEST_GAIN, _LARGEST_GAIN)
    return gain[tokens.is_telling & (expected < np.log(PARTICULAR)) & ~np.isnan(gain)]


def usable(base: Floats | None) -> Floats | None:
    """A base model with another tokenizer has no scores to compare."""
    return None if base is None or not len(base) or np.isnan(base).mean() > 0.5 else base


def p_of_recall(records: Sequence[Scored], unseen: Floats | None = None) -> float:
    """For records together. `unseen` are the model's gains on text that it never saw.

    Many trainers teach the replies alone, and the other turns would then water the gains down.
    """
    views = [records]
    if not all(tokens.is_reply.all() for tokens, _, _ in records):
        views.append([(each.only(each.is_reply), own, base) for each, own, base in records])
    found = [p for view in views for p in _p_values(view, unseen)]
    return min(1.0, len(found) * min(found))


def p_of_completion(runs: Sequence[int]) -> float:
    """Each is how many particular words a reply had in a row, just as the record has them."""
    return min(1.0, len(runs) * _LUCKY_WORD ** max(runs))


def _p_values(records: Sequence[Scored], unseen: Floats | None) -> list[float]:
    own, found, usual = np.concatenate([gains(*each) for each in records]), [], 0.0
    if not len(own):
        return [1.0]
    if unseen is not None:
        # Records differ, so hers may be easier than those by some way.
        usual = float(unseen.mean() + 2 * unseen.std() / np.sqrt(len(unseen)))
        found.append(_by_betting(own, usual + 0.3, -_LARGEST_GAIN, usual + 0.9))
    if all(base is not None for _, _, base in records):
        # Gains add up to a likelihood ratio, which luck makes as large as k at most once in k times.
        beyond = own - max(0.0, usual)
        is_clear = beyond.mean() >= _SMALLEST_MEAN
        found.append(float(np.exp(-_WEIGHT * (beyond - _FROM_STYLE).sum())) if is_clear else 1.0)
    if found:
        return found
    said = [logprobs[each.is_telling & (each.chance < PARTICULAR)] > np.log(0.5) for each, logprobs, _ in records]
    return [_by_betting(np.concatenate(said).astype(float), _LUCKY_TOKEN, 0, _NEARLY_ALL)]


def _by_betting(values: Floats, expected: float, least: float, smallest_mean: float) -> float:
    """Bets on each value in turn (Waudby-Smith and Ramdas, 2024), which assumes nothing of how they are spread."""
    if values.mean() < smallest_mean or expected <= least:
        return 1.0
    wealth = np.log1p(_STAKE * (values - expected) / (expected - least)).sum()
    return float(np.exp(-max(0.0, wealth)))
