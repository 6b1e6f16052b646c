"""Sketches: a quick estimate of the agreement of two codes at every rotation and orientation.

A sketch holds the signs of the low Fourier coefficients of a code's 64 rows around the iris. The
circular cross-correlation of two codes is the inverse transform of the product of their spectra.
So a few Hamming distances per frequency and one small matrix product score all rotations at once.

A row is the sequence of one filter's bits on one ring (8 filters x 8 rings); see `comparison.py`.
"""

from collections.abc import Callable

import numpy as np

from irisrcnn.encoding.comparison import COLUMN_COUNT, SHIFTS

# In cycles per revolution. Residual perspective scrambles higher frequencies.
_FREQUENCIES = np.arange(1, 17)
# For each frequency, one word of signs of the real parts and one of the imaginary parts.
SKETCH_SHAPE = (len(_FREQUENCIES), 2)
# Bits per frequency: two 64-bit words.
_BIT_COUNT = 128
_ENCODING_BATCH_SIZE, _SCORING_BATCH_SIZE = 32, 2048

HammingFunction = Callable[[np.ndarray, np.ndarray, np.ndarray], None]


def _build_fourier_basis(columns: np.ndarray) -> np.ndarray:
    """Return cosines and sines: len(columns) x (frequencies * 2)."""
    phases = 2 * np.pi * np.outer(columns, _FREQUENCIES) / COLUMN_COUNT
    basis = np.stack([np.cos(phases), np.sin(phases)], axis=2)
    return basis.reshape(len(columns), -1).astype(np.float32)


_FORWARD_BASIS = np.ascontiguousarray(_build_fourier_basis(np.arange(COLUMN_COUNT)).T)
# Every second shift of the upright probe, and then of the probe rotated by 180 degrees.
_INVERSE_BASIS = _build_fourier_basis(np.append(SHIFTS[::2], SHIFTS[::2] + COLUMN_COUNT // 2))
# The standard deviation of a correlation between random sketches.
_SCORE_UNIT = np.sqrt(_BIT_COUNT * len(_FREQUENCIES)) / 2


def compute_sketches(words: np.ndarray) -> np.ndarray:
    """Return N x `SKETCH_SHAPE` uint64 sketches of N x 2 x COLUMN_COUNT `words`."""
    sketches = np.empty((len(words), *SKETCH_SHAPE), "<u8")
    for start in range(0, len(words), _ENCODING_BATCH_SIZE):
        batch = slice(start, start + _ENCODING_BATCH_SIZE)
        signs, valid = words[batch, 0], words[batch, 1]
        positive = np.unpackbits((signs & valid).view(np.uint8)).view(np.int8)
        negative = np.unpackbits((~signs & valid).view(np.uint8)).view(np.int8)
        values = (positive - negative).astype(np.float32).reshape(-1, COLUMN_COUNT, 64)
        # The offset keeps rounding errors from deciding the sign of a coefficient of exactly 0.
        is_positive = _FORWARD_BASIS @ values > 1e-3
        sketches[batch] = np.packbits(is_positive).view("<u8").reshape(-1, *SKETCH_SHAPE)
    return sketches


def _compute_hamming_distances(queries: np.ndarray, entries: np.ndarray, out: np.ndarray) -> None:
    """Write the Q x N distances between Q x 2 and N x 2 contiguous uint64 words to int32 `out`."""
    counts = np.bitwise_count(queries[:, None] ^ entries)
    np.add(counts[..., 0], counts[..., 1], out=out, dtype=np.int32)


def score_sketches(
    probes: np.ndarray,
    references: np.ndarray,
    compute_distances: HammingFunction = _compute_hamming_distances,
) -> np.ndarray:
    """Return the agreement at the best rotation, in standard deviations for random sketches.

    Args:
        probes: P sketches.
        references: N sketches.
        compute_distances: A faster equivalent of `_compute_hamming_distances`.

    Returns:
        float32 (2 * P) x N: for each probe, a row for upright and a row for upside down.
    """
    real, imaginary = probes.T
    # The distances to these two queries give the real and imaginary part of the spectra's product.
    queries = np.stack([[real, imaginary], [~imaginary, real]]).transpose(2, 0, 3, 1)
    queries = np.ascontiguousarray(queries).reshape(len(_FREQUENCIES), -1, 2)
    scores = np.empty((2, len(probes), len(references)), np.float32)
    for start in range(0, len(references), _SCORING_BATCH_SIZE):
        batch = slice(start, start + _SCORING_BATCH_SIZE)
        # As 16-byte items, the two words of a frequency are transposed together.
        entries = np.ascontiguousarray(references[batch].view("V16")[..., 0].T)
        distances = np.empty((*queries.shape[:2], entries.shape[1]), np.int32)
        for index, words in enumerate(entries.view("<u8")):
            compute_distances(queries[index], words.reshape(-1, 2), distances[index])
        products = distances.astype(np.float32)
        np.subtract(_BIT_COUNT // 2, products, out=products)
        correlations = _INVERSE_BASIS @ products.reshape(2 * len(_FREQUENCIES), -1)
        scores[..., batch] = correlations.reshape(2, -1, len(probes), entries.shape[1]).max(axis=1)
    return scores.swapaxes(0, 1).reshape(2 * len(probes), -1) / np.float32(_SCORE_UNIT)
