# The compact model on a GPU. Each composed frame is drawn 8 times from a buffer of 2 GB on the
# device, so that a few CPU cores can supply it.
_BASE_: compact.yaml
OUTPUT_DIR: output/compact_gpu
CUDNN_BENCHMARK: True
DATALOADER:
  REPLAY:
    DRAWS_PER_FRAME: 8
    CAPACITY: 8192
SOLVER:
  MAX_ITER: 12000
  IMS_PER_BATCH: 256
  BASE_LR: 0.003
  WARMUP_ITERS: 200
  CHECKPOINT_PERIOD: 2000
TEST:
  EVAL_PERIOD: 4000
