"""Training the iris encoder, and fitting its threshold.

Evidence is the similarity score of two iris codes. A genuine pair shows the same eye, and an
impostor pair shows different eyes. A view is one augmented, normalized copy of an image.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import write_bytes
from irisrcnn.core.progress import create_progress_bar
from irisrcnn.data.eyes import get_canonical_subject
from irisrcnn.data.samples import Dataset
from irisrcnn.data.splits import SplitRule
from irisrcnn.encoding.codes import DistanceScale
from irisrcnn.encoding.comparison import compute_evidence, compute_redundancy
from irisrcnn.encoding.encoders import Encoder, EncoderInfo, LearnedEncoder
from irisrcnn.evaluation.provenance import record_provenance
from irisrcnn.inference.segmenter import Segmenter
from irisrcnn.modeling.encoder import (
    EncoderNetwork,
    TorchEncoder,
    attach_encoder_info,
    compute_soft_bits,
    compute_soft_evidence,
    export_encoder,
)
from irisrcnn.modeling.precision import mixed_precision
from irisrcnn.training.encoder_views import View, make_views

_EYES_PER_STEP, _LEARNING_RATE = 24, 6e-3
# The target margin of a genuine pair above the impostors' mean evidence, in units of the impostors'
# `spread` in `_compute_loss`.
_MARGIN = 9
# The sampling weight of a frontal view as the first of a pair, where an off-axis view has 1.
_FRONTAL_WEIGHT = 12
# Augmentation: the standard deviation of the radial stretch, and the largest noise amplitude.
_RADIAL_JITTER, _MAX_NOISE = 0.05, 1.4
# The training and the validation split each need this many eyes with two usable images.
_MIN_EYE_COUNT = 4
# The impostor statistics use the pairs among at most this many views.
_MAX_CALIBRATION_VIEWS = 600


def train_encoder(
    dataset: Dataset,
    rule: SplitRule,
    segmenter: Segmenter,
    path: Path,
    steps: int,
    seed: int,
    device: str = "cpu",
) -> None:
    """Train on the training subjects, fit the threshold on the validation subjects, and export.

    Args:
        dataset: Images with a known subject and eye.
        rule: Splits the subjects.
        segmenter: Finds the irises; the dataset's masks are not used.
        path: The ONNX file to write.
        steps: The number of optimizer steps.
        seed: Seeds the augmentation and the initial weights.
        device: The torch device to train on.
    """
    train_set, val_set = split_subjects(dataset, rule)
    train_views = _make_checked_views(train_set, "training", segmenter, seed)
    val_views = _make_checked_views(val_set, "validation", segmenter, seed)
    network = fit_network(train_views, steps, seed, device).cpu()
    scale = fit_scale(TorchEncoder(network), val_views)
    info = EncoderInfo(scale, record_provenance([train_set]), record_provenance([val_set]))
    export_encoder(network, info, path)


def refit_encoder(
    dataset: Dataset, rule: SplitRule, segmenter: Segmenter, encoder: Encoder, path: Path, seed: int
) -> DistanceScale:
    """Copy a learned `encoder` to `path`, with a threshold fitted to the masks of `segmenter`.

    Its weights and name stay, so its galleries remain searchable. The other arguments are those of
    `train_encoder`. Returns the new statistics.
    """
    if not isinstance(encoder, LearnedEncoder):
        raise IrisError(f"encoder {encoder.info.scale.encoder} has no file; refit an ONNX encoder")
    val_set = split_subjects(dataset, rule)[1]
    views = _make_checked_views(val_set, "validation", segmenter, seed)
    scale = replace(fit_scale(encoder, views), encoder=encoder.info.scale.encoder)
    validated_on = encoder.info.validated_on | record_provenance([val_set])
    info = replace(encoder.info, scale=scale, validated_on=validated_on)
    write_bytes(path, attach_encoder_info(encoder.path.read_bytes(), info))
    return scale


def split_subjects(dataset: Dataset, rule: SplitRule) -> tuple[Dataset, Dataset]:
    """Return (train, val), without subjects who are also in a later split under another id."""
    splits = rule.assign_splits(dataset)
    held_out_subjects: set[str] = set()
    samples_by_split = defaultdict(list)
    for split in ("test", "val", "train"):
        samples = [sample for sample in dataset.samples if splits[sample.name] == split]
        subjects = [get_canonical_subject(sample, dataset) for sample in samples]
        for sample, subject in zip(samples, subjects, strict=True):
            if subject not in held_out_subjects:
                samples_by_split[split].append(sample)
        held_out_subjects.update(subjects)
    train_set = dataset.replace_samples(samples_by_split["train"], "training")
    return train_set, dataset.replace_samples(samples_by_split["val"], "validation")


def fit_network(views: list[View], steps: int, seed: int, device: str) -> EncoderNetwork:
    """Train a new network on `views`. Returns it on `device`, in evaluation mode."""
    torch.manual_seed(seed)
    network = EncoderNetwork().to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LEARNING_RATE, steps + 1, pct_start=0.11
    )
    batches = _generate_batches(views, np.random.default_rng(seed))
    for _ in create_progress_bar(range(steps), "step"):
        textures = _augment_textures(next(batches).to(device).float())
        with mixed_precision(network, True):
            bits = compute_soft_bits(network(textures).float(), textures[:, 1:])
            loss = _compute_loss(compute_soft_evidence(*bits.chunk(2)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return network.to(memory_format=torch.contiguous_format).eval()


def fit_scale(encoder: Encoder, views: list[View]) -> DistanceScale:
    """Fit the impostor statistics to the sharp and to the degraded `views` separately.

    Returns:
        The fit that requires more evidence for a match. Its `encoder` name is empty.
    """
    scales = []
    for is_degraded in (False, True):
        selected = [view for view in views if view.is_degraded == is_degraded]
        if len(_group_by_eye(selected)) > 1:
            evidence = _compute_impostor_evidence(encoder, selected)
            scales.append(DistanceScale.from_impostors("", evidence))
    return max(scales, key=DistanceScale.compute_min_evidence)


def _make_checked_views(dataset: Dataset, role: str, segmenter: Segmenter, seed: int) -> list[View]:
    views = make_views(dataset, segmenter, seed, torch.get_num_threads())
    eye_count = len(_group_by_eye(views))
    if eye_count < _MIN_EYE_COUNT:
        raise IrisError(
            f"{dataset.name}: {role} needs {_MIN_EYE_COUNT} eyes with two usable images each, "
            f"and has {eye_count}"
        )
    return views


def _compute_impostor_evidence(encoder: Encoder, views: list[View]) -> np.ndarray:
    order = np.random.default_rng(0).permutation(len(views))[:_MAX_CALIBRATION_VIEWS]
    views = [views[index] for index in order]
    words = np.stack([encoder.compute_words(view.texture.astype(np.float32)) for view in views])
    redundancy, evidence = compute_redundancy(words), []
    for index, view in enumerate(views):
        impostors = [other for other in range(index) if views[other].eye != view.eye]
        pair_redundancy = redundancy[index] * redundancy[impostors]
        evidence.append(compute_evidence(words[index], words[impostors], pair_redundancy))
    return np.concatenate(evidence)


def _compute_loss(evidence: Tensor) -> Tensor:
    """Return the margin loss of N x N `evidence`, which has the genuine pairs on its diagonal.

    The match threshold is far above any impostor of a batch. Genuine margins are therefore measured
    in units of `spread`, the fourth root of the impostors' upper fourth moment, which emphasizes
    their tail. The logarithm limits the influence of outliers.
    """
    count = len(evidence)
    # A view without the diagonal. A boolean index would synchronize with the host.
    impostors = evidence.flatten()[1:].view(count - 1, count + 1)[:, :-1]
    mean = impostors.mean()
    spread = ((impostors - mean).relu() ** 4).mean() ** 0.25 + 1e-6
    genuine_margins = (evidence.diagonal() - mean) / spread
    return F.softplus(_MARGIN - genuine_margins).div(4).log1p().mean()


def _group_by_eye(views: list[View]) -> list[list[View]]:
    """Return the views of each eye that has at least two different images."""
    groups = defaultdict(list)
    for view in views:
        groups[view.eye].append(view)
    return [group for group in groups.values() if len({view.fingerprint for view in group}) > 1]


def _generate_batches(views: list[View], rng: np.random.Generator) -> Iterator[Tensor]:
    """Yield 2N textures: a view of each of N eyes, and then a view of another image of each."""

    def sample_view(candidates: list[View], frontal_weight: float) -> View:
        weights = np.array([frontal_weight if view.is_frontal else 1 for view in candidates])
        return candidates[rng.choice(len(candidates), p=weights / weights.sum())]

    eyes = _group_by_eye(views)
    while True:
        pairs = []
        for index in rng.permutation(len(eyes))[:_EYES_PER_STEP]:
            first = sample_view(eyes[index], _FRONTAL_WEIGHT)
            other_images = [view for view in eyes[index] if view.fingerprint != first.fingerprint]
            pair = np.stack([first.texture, sample_view(other_images, 1).texture])
            # Mirroring both views gives a new identity.
            pairs.append(pair[..., ::-1] if rng.random() < 0.5 else pair)
        yield torch.from_numpy(np.stack(pairs, axis=1)).flatten(0, 1)


def _augment_textures(textures: Tensor) -> Tensor:
    """Simulate pupil dilation, limbus errors and strong noise, which one capture session lacks.

    `textures` are N x 2 x radii x angles, and so is the result.
    """
    (count, _, ring_count, column_count), device = textures.shape, textures.device
    radii = (torch.arange(ring_count, device=device)[:, None] + 0.5) / ring_count
    angles = (torch.arange(column_count, device=device) + 0.5) / column_count
    dilation, scale_error, center_error, phase = torch.randn(4, count, 1, 1, device=device)
    limbus_error = scale_error + center_error * torch.sin(2 * torch.pi * (angles + phase))
    radii = radii * (1 + _RADIAL_JITTER * (limbus_error + 3 * dilation * (1 - radii)))
    grid = 2 * torch.stack([angles.expand_as(radii), radii], dim=3) - 1
    contrast, validity = F.grid_sample(textures, grid, align_corners=False).split(1, dim=1)

    noise_shape = count, 1, ring_count // int(torch.randint(1, 4, ())), column_count // 2
    noise = torch.randn(noise_shape, device=device)
    noise = F.interpolate(noise, (ring_count, column_count), mode="bilinear")
    amplitude = _MAX_NOISE * torch.rand(count, 1, 1, 1, device=device) ** 2
    contrast = (contrast + amplitude * validity * noise) * torch.rsqrt(1 + amplitude**2 / 2)
    return torch.cat([contrast, validity], dim=1)
