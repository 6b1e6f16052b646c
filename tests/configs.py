"""The three models, small enough to train in a test."""

from irisrcnn.modeling.config import load_config

SMALL = {
    "paper": {
        "MODEL.RESNETS.DEPTH": 50,
        "MODEL.RESNETS.STEM_OUT_CHANNELS": 8,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 16,
        "MODEL.RESNETS.WIDTH_PER_GROUP": 4,
        "MODEL.FPN.OUT_CHANNELS": 16,
        "MODEL.ROI_BOX_HEAD.FC_DIM": 32,
        "MODEL.ROI_MASK_HEAD.CONV_DIM": 16,
        "MODEL.ROI_MASK_HEAD.NUM_CONV": 2,
        "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 16,
        "MODEL.RPN.POST_NMS_TOPK_TRAIN": 30,
        "MODEL.PIXEL_STD": [57.0] * 3,
    },
    "compact": {
        "INPUT.SIZE": (64, 48),
        "MODEL.COMPACT.CROP_SIZE": 48,
        "MODEL.COMPACT.OPENING_SIZE": 32,
        "TEST.CALIBRATION_FRAMES": 16,
        "SOLVER.AMP.ENABLED": False,
        "INPUT.SCENES.ENABLED": False,
    },
    "fcn": {"INPUT.SIZE": (32, 24)},
}
FILES = {"paper": "paper_r101", "compact": "compact", "fcn": "fcn_fast"}


def overrides(kind, dataset, directory, changes=None):
    settings = {
        "MODEL.WEIGHTS": "",
        "MODEL.DEVICE": "cpu",
        "OUTPUT_DIR": str(directory),
        "DATASETS.TRAIN": dataset,
        "DATASETS.PROPORTIONS": "60-20-20",
        "SOLVER.MAX_ITER": 6,
        "SOLVER.IMS_PER_BATCH": 2,
        "SOLVER.WARMUP_ITERS": 2,
        "TEST.MAX_VAL_IMAGES": 2,
    }
    settings |= SMALL[kind] | (changes or {})
    if not settings.get("MODEL.COMPACT.WHOLE_SHAPES", True):
        for key in ("MODEL.COMPACT.OPENING_SIZE", "TEST.CALIBRATION_FRAMES"):
            settings.pop(key, None)
    return [str(part) for pair in settings.items() for part in pair]


def small_config(kind, dataset, directory, changes=None):
    return load_config(FILES[kind], overrides(kind, dataset, directory, changes))
