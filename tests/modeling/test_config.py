"""Each key takes effect or is refused by name."""

import pytest
import yaml
from detectron2.config import get_cfg

from irisrcnn import IrisError
from irisrcnn.modeling import add_iris_config, config, keys
from irisrcnn.modeling.config import dump_config, get_active_settings, load_config, parse_config
from irisrcnn.modeling.config_files import flatten_settings, nest_settings
from tests.configs import FILES

# What detectron2's main branch has beyond 0.6.
MAIN = {
    "DATALOADER.REPEAT_SQRT": True,
    "FLOAT32_PRECISION": "",
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "SOLVER.BASE_LR_END": 0.0,
}


def write_config(directory, text, name="mine.yaml"):
    (directory / name).write_text(text)
    return directory / name


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("paper_r101", "DATALOADER.SAMPLER_TRAIN", "Nonsense"),
        ("paper_r101", "DATALOADER.FILTER_EMPTY_ANNOTATIONS", True),
        ("paper_r101", "INPUT.MIN_SIZE_TRAIN", (640,)),
        ("paper_r101", "INPUT.RANDOM_FLIP", "both"),
        ("paper_r101", "INPUT.CROP.SIZE", [0.5, 0.5]),
        ("paper_r101", "MODEL.ROI_HEADS.NUM_CLASSES", 3),
        ("paper_r101", "MODEL.MASK_ON", False),
        ("paper_r101", "MODEL.COMPACT.CROP_SIZE", 96),
        ("paper_r101", "SOLVER.CLIP_GRADIENTS.CLIP_TYPE", "value"),
        ("paper_r101", "SOLVER.GAMMA", 0.5),
        ("compact", "MODEL.BACKBONE.FREEZE_AT", 4),
        ("compact", "MODEL.ROI_HEADS.NUM_CLASSES", 80),
        ("compact", "MODEL.RPN.NMS_THRESH", 0.5),
        ("compact", "SOLVER.MOMENTUM", 0.5),
        ("compact", "SOLVER.STEPS", (100,)),
        ("compact", "TEST.DETECTIONS_PER_IMAGE", 17),
        ("fcn", "INPUT.SCENES.RENDERED_SHARE", 0.5),
        ("fcn", "INPUT.WHOLE_IMAGE_BOX", True),
        ("fcn", "MODEL.FCN.LOSS", "dice"),
        ("fcn", "TEST.AUG.ENABLED", True),
    ],
)
def test_a_key_without_effect_is_refused(tmp_path, name, key, value):
    with pytest.raises(IrisError, match=key):
        load_config(name, [key, str(value)])
    with pytest.raises(IrisError, match=key):
        load_config(
            write_config(tmp_path, yaml.safe_dump({"_BASE_": name} | nest_settings({key: value})))
        )


def test_a_switch_may_turn_off_what_a_base_has_set(tmp_path):
    file = write_config(tmp_path, "_BASE_: compact\nINPUT: {SCENES: {RENDERED_SHARE: 0.7}}")
    assert not load_config(file, ["INPUT.SCENES.ENABLED", "False"]).INPUT.SCENES.ENABLED
    file = write_config(tmp_path, "_BASE_: compact\nSOLVER: {MOMENTUM: 0.7}")
    assert load_config(file, ["SOLVER.OPTIMIZER", "SGD"]).SOLVER.MOMENTUM == 0.7


@pytest.mark.parametrize("base", ["compact", "compact.yaml", "configs/compact.yaml", "[compact]"])
def test_a_file_builds_on_a_bundled_config_with_values_as_users_type_them(tmp_path, base):
    text = f"""_BASE_: {base}
OUTPUT_DIR: 2024
DATASETS: {{TRAIN: my_set/}}
SOLVER: {{MAX_MINUTES: 90, MAX_ITER: 1e4, BASE_LR: 1e-3}}
MODEL.COMPACT.ENCODER: mobilenetv3_large_100
"""
    cfg = load_config(write_config(tmp_path, text, "compact.yaml"))
    assert (cfg.MODEL.META_ARCHITECTURE, cfg.OUTPUT_DIR) == ("CompactRCNN", "2024")
    assert (cfg.SOLVER.MAX_MINUTES, cfg.SOLVER.MAX_ITER, cfg.SOLVER.BASE_LR) == (90, 10000, 0.001)
    assert (cfg.DATASETS.TRAIN, cfg.DATASETS.VAL, cfg.DATASETS.TRAIN_SHARES) == (
        ("my_set/",),
        (),
        (),
    )
    assert cfg.MODEL.WEIGHTS == "timm://mobilenetv3_large_100"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("_BASE_: fcn\nSOLVER: {MAX_ITER: 5}\nSOLVER: {BASE_LR: 1}", "`SOLVER` is given twice"),
        ("_BASE_: fcn\nSOLVER: {MAX_ITER: 5}\nSOLVER.MAX_ITER: 6", "MAX_ITER` is given twice"),
        ("_BASE_: fcn\nSOLVER: {MAX_ITERS: 5}", "try SOLVER.MAX_ITER"),
        ("_BASE_: fcn\nSOLVER: {MAX_ITER: 2.5}", "SOLVER.MAX_ITER"),
        ("_BASE_: fcn\nSOLVER: {STEPS: }", "SOLVER.STEPS has no value"),
        ("_BASE_: fnc", "the bundled ones are"),
        ("- fcn", "KEY: VALUE"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, text, cause):
    with pytest.raises(IrisError, match=cause):
        load_config(write_config(tmp_path, text))


@pytest.mark.parametrize("name", FILES.values())
def test_stored_configs_move_between_detectron2s(tmp_path, monkeypatch, name):
    def main_cfg():
        cfg = get_cfg()
        cfg.set_new_allowed(True)
        cfg.merge_from_other_cfg(type(cfg)(nest_settings(MAIN)))
        cfg.set_new_allowed(False)
        return cfg

    expected = get_active_settings(load_config(name))
    with monkeypatch.context() as on_main:
        on_main.setattr(config, "get_cfg", main_cfg)
        on_main.setattr(keys, "DETECTRON2_DEFAULTS", flatten_settings(main_cfg()))
        cfg = load_config(name)
        stored, full_dump = dump_config(cfg), cfg.dump()
        assert get_active_settings(parse_config(stored)) == expected
        with pytest.raises(IrisError, match="USE_SIGMOID_CE has no effect"):
            load_config(name, ["MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE", True])
    assert "REPEAT_SQRT" in full_dump and "DEVICE" not in stored
    for text in (stored, full_dump):
        assert get_active_settings(parse_config(text)) == expected
        assert get_active_settings(load_config(write_config(tmp_path, text))) == expected
    stock = get_cfg()
    add_iris_config(stock)
    stock.merge_from_file(str(write_config(tmp_path, stored)))
    assert get_active_settings(stock) == expected


@pytest.mark.parametrize("text", ["[roi_heads, backbone]", "['roi_heads', 'backbone']"])
def test_a_list_on_the_command_line_needs_no_quoted_items(text):
    overrides = ["MODEL.REINITIALIZE", text, "MODEL.RPN.IN_FEATURES", "[p3,p4]"]
    cfg = load_config("paper_r101", overrides)
    assert cfg.MODEL.REINITIALIZE == ("roi_heads", "backbone")
    assert cfg.MODEL.RPN.IN_FEATURES == ["p3", "p4"]


def test_a_malformed_list_is_refused_by_key():
    with pytest.raises(IrisError, match=r"SOLVER\.STAGES must be a list"):
        load_config("paper_r101", ["SOLVER.STAGES", "[heads,"])
