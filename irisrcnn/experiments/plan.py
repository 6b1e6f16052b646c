"""The schema of an experiment file, and the training runs (cells) that it defines."""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Annotated, Any, Literal, Self

import pydantic
import yaml
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from irisrcnn.core.errors import IrisError
from irisrcnn.experiments.recognition import RecognitionExperiment
from irisrcnn.modeling.config_files import Settings, find_config, flatten_settings, read_yaml
from irisrcnn.training.replay_trainer import REPLAY_KEYS


@dataclass(frozen=True)
class Cell:
    """One training run of an experiment.

    Attributes:
        model: The model's name in the experiment file.
        config: A config file or a bundled config's name.
        settings: Overrides of that config.
        train: The specs of the training datasets, as in DATASETS.TRAIN.
        fold: DATASETS.FOLD.
        parent: The cell whose heads this cell retunes (fine-tunes on new data), or None. The
            attributes below apply only to a cell with a parent.
        image_count: The number of images of `train` to retune on.
        old_fraction: The fraction of each batch that comes from the parent's datasets.
        uses_replay: Retune with ReplayTrainer, as `irisrcnn retune` does. If False, follow the
            procedure of Ahmad and Fuller's paper. The experiment file calls this `rehearse`.
        retune_settings: Overrides that apply after the default retuning schedule.
    """

    model: str
    config: str
    settings: Settings
    train: tuple[str, ...]
    fold: int
    parent: "Cell | None" = None
    image_count: int = 0
    old_fraction: float = 0.0
    uses_replay: bool = False
    retune_settings: Settings = field(default_factory=dict)

    @property
    def label(self) -> str:
        """The training data, as the reports name it."""
        datasets = " + ".join(self.train)
        if self.parent is None:
            return datasets
        mixed = f", {self.old_fraction:.0%} old" if self.old_fraction else ""
        return f"{self.parent.label}, retuned on {self.image_count} {datasets}{mixed}"


def _wrap_in_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _check_unique(values: list) -> list:
    for index, value in enumerate(values):
        if value in values[:index]:
            raise ValueError(f"{value} is listed twice")
    return values


type _UniqueList[T] = Annotated[list[T], Field(min_length=1), AfterValidator(_check_unique)]
# Nested as in a config file, or dotted.
type _Overrides = Annotated[Settings, BeforeValidator(flatten_settings)]
# One dataset spec, or a list of those that are trained on together.
type _TrainingRow = Annotated[_UniqueList[str], BeforeValidator(_wrap_in_list)]


class _Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True)


class ModelSection(_Section):
    """An entry of `models`. docs/experiments.md describes the fields."""

    config: str
    settings: _Overrides = {}
    settings_for: dict[str, _Overrides] = {}
    train: _TrainingRow | None = None
    rehearse: bool = False
    retune_settings: _Overrides = {}
    mixed_settings: _Overrides = {}


class RetuneSection(_Section):
    """The field `retune`. docs/experiments.md describes the fields."""

    dataset: str
    images: _UniqueList[PositiveInt]
    old_shares: _UniqueList[Annotated[float, Field(ge=0, lt=1)]] = [0]
    mixed_images: list[PositiveInt] = []
    settings: _Overrides = {}


class AugmentedSection(_Section):
    """An entry of `augmented`: a fixed off-axis copy of `dataset`."""

    dataset: str
    recipe: Literal["infrared", "visible"] = "infrared"
    contrast: bool = True


class Experiment(_Section):
    """A grid of models, training rows and folds. `name` is the stem of its file.

    A training row is an entry of `train`: one dataset spec, or several that are trained on
    together. docs/experiments.md describes the fields.
    """

    name: str
    title: Annotated[str, BeforeValidator(str)]
    models: Annotated[dict[str, ModelSection], Field(min_length=1)]
    train: _UniqueList[_TrainingRow]
    test: _UniqueList[str]
    folds: _UniqueList[NonNegativeInt] = [0]
    settings: _Overrides = {}
    retune: RetuneSection | None = None
    augmented: dict[str, AugmentedSection] = {}
    score_stages: bool = False

    def list_cell_groups(self) -> list[list[Cell]]:
        """Return each base cell, followed by the cells that retune it and so must run after it."""
        groups = []
        for (name, model), row, fold in product(self.models.items(), self.train, self.folds):
            train = tuple(model.train or row)
            row_settings = model.settings_for.get(" + ".join(train), {})
            settings = self.settings | model.settings | row_settings
            base = Cell(name, model.config, settings, train, fold)
            groups.append([base, *self._list_retuning_cells(base)])
        return groups

    def _list_retuning_cells(self, base: Cell) -> list[Cell]:
        if self.retune is None:
            return []
        model, cells = self.models[base.model], []
        template = replace(
            base, train=(self.retune.dataset,), parent=base, uses_replay=model.rehearse
        )
        for old_fraction in self.retune.old_shares:
            settings, image_counts = (
                self.retune.settings | model.retune_settings,
                self.retune.images,
            )
            if old_fraction:
                settings |= model.mixed_settings
                image_counts = self.retune.mixed_images or image_counts
            cell = replace(template, old_fraction=old_fraction, retune_settings=settings)
            cells += [replace(cell, image_count=count) for count in image_counts]
        return cells

    @pydantic.model_validator(mode="after")
    def _check_settings_take_effect(self) -> Self:
        cells = [cell for group in self.list_cell_groups() for cell in group]
        for name, model in self.models.items():
            labels = {cell.label for cell in cells if cell.model == name and cell.parent is None}
            for label in model.settings_for.keys() - labels:
                raise ValueError(f"`settings_for` names {label}, which {name} is not trained on")
        for cell in cells:
            ignored = cell.retune_settings.keys() - set(REPLAY_KEYS)
            if cell.uses_replay and ignored:
                raise ValueError(
                    f"with `rehearse`, retuning takes only {', '.join(REPLAY_KEYS)}, not "
                    f"{min(ignored)}"
                )
        return self


def load_experiment(file: str) -> Experiment | RecognitionExperiment:
    """Read and validate an experiment's YAML file, or the bundled experiment of that name."""
    path = find_config(file, "experiments")
    try:
        fields = read_yaml(path)
        if not isinstance(fields, dict):
            raise ValueError("expected the fields models, train and test")
        if fields.keys() == {"recognition"}:
            return RecognitionExperiment(path.stem, **fields["recognition"])
        fields["title"] = fields.get("title") or path.stem
        experiment = Experiment(name=path.stem, **fields)
    except pydantic.ValidationError as error:
        problems = "; ".join(map(_format_problem, error.errors()))
        raise IrisError(f"{file}: {problems}; see docs/experiments.md") from None
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        problem = " ".join(str(error).split())
        raise IrisError(f"{file}: {problem}; see docs/experiments.md") from None
    for model in experiment.models.values():
        if (path.parent / model.config).is_file():
            model.config = str(path.parent / model.config)
    return experiment


def _format_problem(problem: Any) -> str:
    """Turn one of pydantic's errors into `FIELD.PATH: message`."""
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"].endswith("_type"):
        message += f", not {str(problem['input'])[:40]}"
    if problem["type"] == "string_type":
        message += " (put a name in quotes)"
    location = ".".join(map(str, problem["loc"]))
    return f"{location}: {message}" if location else message
