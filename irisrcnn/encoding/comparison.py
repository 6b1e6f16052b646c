"""Comparing the bits of two codes, with a separate rotation for each angular sector.

A code's `words` are 2 x COLUMN_COUNT uint64: for each angle its signs, and which of them are valid.
Each byte of a word is a ring, from the pupil outward, and each bit of a byte is a filter.

A column is one of the COLUMN_COUNT angles, a sector is 8 adjacent columns, and a shift is a
rotation by a whole number of columns. The probe is the query code, and the references are the codes
that it is compared with.
"""

import numpy as np

COLUMN_COUNT, SECTOR_COUNT = 128, 16
# The rotations that are tried, in columns of 2.8 degrees.
SHIFTS = np.arange(-14, 15)
# The cost, in agreeing bits, of a shift that differs by one column from the previous sector's.
SHIFT_CHANGE_COST = 12
# The number of independent bits at which the evidence equals Fisher's z (arctanh) of the
# correlation.
REFERENCE_BIT_COUNT = 1500
# The lags, in columns and in rings, at which a code's autocorrelation is measured.
COLUMN_LAGS, RING_LAGS = (1, 2, 3, 4), (1, 2)
# Two codes with fewer valid bits in common have an evidence of 0.
MIN_COMMON_BIT_COUNT = 200
# A score packs two values into one integer: (agreement << _COUNT_BITS) + the count of bits that are
# valid in both codes. The agreement is the number of equal minus unequal bits.
_COUNT_BITS = 14
# A bit mask of the three rings nearest the pupil: the three low bytes of a word.
_INNER_RINGS = np.uint64(2**24 - 1)
# Codes per step, so that the intermediate arrays stay in the CPU cache.
_SECTOR_BATCH_SIZE, _PATH_BATCH_SIZE = 32, 512

# Each code takes half of a shift, so that the comparison is symmetric. Both are columns x shifts.
_PROBE_COLUMNS = (np.arange(COLUMN_COUNT)[:, None] - SHIFTS // 2) % COLUMN_COUNT
_REFERENCE_COLUMNS = (_PROBE_COLUMNS + SHIFTS) % COLUMN_COUNT


def compute_evidence(
    probe: np.ndarray, references: np.ndarray, redundancy: np.ndarray
) -> np.ndarray:
    """Return how strongly a code agrees with each of N others, from 0 to infinity.

    Each sector takes its own shift, within one column of its neighbour's, which absorbs residual
    perspective. The evidence is Fisher's z of the correlation along the best path of shifts, scaled
    so that its spread for different eyes does not depend on the number of independent bits.

    Args:
        probe: The words of a code.
        references: N x 2 x COLUMN_COUNT words.
        redundancy: For each of the N pairs, the product of its codes' `compute_redundancy`.
    """
    scores = np.empty(len(references), np.int32)
    for start in range(0, len(references), _PATH_BATCH_SIZE):
        batch = slice(start, start + _PATH_BATCH_SIZE)
        sector_scores = _score_sectors(probe, references[batch])
        scores[batch] = _score_best_paths(sector_scores, SHIFT_CHANGE_COST << _COUNT_BITS)
    agreement, bit_count = _unpack_scores(scores)
    independent_count = bit_count / redundancy
    with np.errstate(divide="ignore"):
        fisher_z = np.arctanh(agreement.clip(0) / np.maximum(bit_count, 1))
    fisher_z[bit_count < MIN_COMMON_BIT_COUNT] = 0
    return fisher_z * np.sqrt(independent_count / REFERENCE_BIT_COUNT)


def compute_inner_disagreement(probe: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return 1 minus the ratio of the correlation in the three inner rings to that in all rings.

    It is near 0 for one eye, and near 1 for two eyes behind the same printed lens, whose center is
    clear. The arguments are as in `compute_evidence`, for pairs with positive evidence.
    """
    # The inner rings' scores are carried in the low half of each integer, along the best path.
    sector_scores = _score_sectors(probe, references).astype(np.int64) << 32
    sector_scores += _score_sectors(probe & _INNER_RINGS, references)
    scores = _score_best_paths(sector_scores, SHIFT_CHANGE_COST << (_COUNT_BITS + 32))
    inner_scores = scores.astype(np.int32)
    agreement, bit_count = _unpack_scores((scores - inner_scores) >> 32)
    inner_agreement, inner_bit_count = _unpack_scores(inner_scores)
    correlation = np.maximum(agreement, 1) / np.maximum(bit_count, 1)
    # A prior of 20 bits at the overall correlation reduces the variance if the inner rings are
    # mostly occluded.
    inner_correlation = (inner_agreement + 20 * correlation) / (inner_bit_count + 20)
    return 1 - inner_correlation / correlation


def compute_redundancy(words: np.ndarray) -> np.ndarray:
    """Return the valid bits per independent bit, 1 or more, for N x 2 x COLUMN_COUNT `words`.

    Neighbouring bits of a blurred image are correlated, so such codes agree by chance more often.
    """
    signs, valid = words[:, 0], words[:, 1]
    valid_count = np.maximum(count_bits(valid), 1)

    def square_autocorrelation(lagged: np.ndarray) -> np.ndarray:
        common = valid & lagged[:, 1]
        agreement = count_bits(common) - 2 * count_bits((signs ^ lagged[:, 0]) & common)
        return (agreement / valid_count) ** 2

    angular = sum(square_autocorrelation(np.roll(words, lag, axis=2)) for lag in COLUMN_LAGS)
    radial = sum(square_autocorrelation(words >> 8 * lag) for lag in RING_LAGS)
    return np.multiply(1 + 2 * angular, 1 + 2 * radial)


def count_bits(words: np.ndarray) -> np.ndarray:
    """Return the number of set bits along the last axis of `words`."""
    return np.bitwise_count(words).sum(axis=-1, dtype=np.int32)


def _unpack_scores(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return scores >> _COUNT_BITS, scores & (2**_COUNT_BITS - 1)


def _score_best_paths(sector_scores: np.ndarray, change_cost: int) -> np.ndarray:
    """Run Viterbi's algorithm over the sectors, once around the iris from the top."""
    paths = sector_scores[0]
    for scores in sector_scores[1:]:
        changed = paths - change_cost
        np.maximum(paths[1:], changed[:-1], out=paths[1:])
        np.maximum(paths[:-1], changed[1:], out=paths[:-1])
        paths += scores
    return paths.max(axis=0)


def _score_sectors(probe: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return int32 scores, sectors x shifts x N."""
    scores = np.empty((SECTOR_COUNT, len(SHIFTS), len(references)), np.int32)
    probe_signs, probe_valid = probe[:, _PROBE_COLUMNS, None]
    for start in range(0, len(references), _SECTOR_BATCH_SIZE):
        batch = slice(start, start + _SECTOR_BATCH_SIZE)
        transposed = np.ascontiguousarray(references[batch].transpose(1, 2, 0))
        unequal, common = transposed.take(_REFERENCE_COLUMNS, axis=1)
        common &= probe_valid
        unequal ^= probe_signs
        unequal &= common
        bit_count, unequal_count = _count_sector_bits(common), _count_sector_bits(unequal)
        scores[..., batch] = ((bit_count - 2 * unequal_count) << _COUNT_BITS) + bit_count
    return scores


def _count_sector_bits(words: np.ndarray) -> np.ndarray:
    counts = np.bitwise_count(words).reshape(SECTOR_COUNT, -1, *words.shape[1:])
    return counts.sum(axis=1, dtype=np.int16).astype(np.int32)
