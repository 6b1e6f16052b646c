import pytest

from irisrcnn import IrisError
from irisrcnn.experiments.plan import load_experiment

PLAN = "models:\n  a: &a {config: fcn}\n  b: {<<: *a, config: compact}\ntrain: [x]\ntest: [x]\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAN.replace("  b:", "  a:"), "`a` is given twice"),
        (PLAN + "folds: [0, 0]", "folds: 0 is listed twice"),
        (PLAN + "score_stages: 'no'", "score_stages: Input should be a valid boolean, not no"),
        (PLAN.replace("train: [x]", "train: [007]"), "in quotes"),
        (PLAN + "retune: {dataset: x, images: [0]}", "retune.images.0: .* greater than 0"),
        (PLAN + "retune: {dataset: x, images: [5], old_shares: [50]}", "old_shares.0"),
        (PLAN + "retune: {images: [5]}", "retune.dataset: Field required"),
        (PLAN + "setings: {}", "setings: Extra inputs"),
        (PLAN + "settings: 5", "settings: expected KEY: VALUE"),
        (PLAN.replace("test: [x]", "test: x"), "test: Input should be a valid list, not x"),
        ("[" * 5000, "recursion"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_plan_that_would_be_misread_is_refused(tmp_path, text, cause):
    (tmp_path / "plan.yaml").write_text(text)
    with pytest.raises(IrisError, match=cause):
        load_experiment(str(tmp_path / "plan.yaml"))


def test_merged_keys_and_a_title_that_is_a_number(tmp_path):
    (tmp_path / "plan.yaml").write_text(PLAN + "title: 2024")
    plan = load_experiment(str(tmp_path / "plan.yaml"))
    assert (plan.title, plan.models["b"].config) == ("2024", "compact")


def test_settings_may_be_nested(tmp_path):
    model = "{config: fcn, settings: {SOLVER: {MAX_MINUTES: 90}}}"
    shared = "settings: {SOLVER: {MAX_ITER: 5, MAX_MINUTES: 1}}"
    (tmp_path / "plan.yaml").write_text(PLAN.replace("{config: fcn}", model) + shared)
    (cell,), _ = load_experiment(str(tmp_path / "plan.yaml")).list_cell_groups()
    assert cell.settings == {"SOLVER.MAX_ITER": 5, "SOLVER.MAX_MINUTES": 90}
