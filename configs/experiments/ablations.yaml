title: What the box, the anchors and the mask's size are worth
models:
  paper: {config: paper_r50_narrow}
  whole-image box: {config: paper_r50_narrow, settings: {INPUT.WHOLE_IMAGE_BOX: true}}
  stock anchors and ROIs:
    config: paper_r50_narrow
    settings:
      MODEL.ANCHOR_GENERATOR.SIZES: [[32], [64], [128], [256], [512]]
      MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS: [[0.5, 1.0, 2.0]]
      MODEL.RPN.IN_FEATURES: [p2, p3, p4, p5, p6]
      MODEL.RPN.PRE_NMS_TOPK_TRAIN: 2000
      MODEL.RPN.POST_NMS_TOPK_TRAIN: 1000
      MODEL.RPN.PRE_NMS_TOPK_TEST: 1000
      MODEL.RPN.POST_NMS_TOPK_TEST: 1000
      MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE: 512
  56x56 masks: {config: paper_r50_narrow, settings: {MODEL.ROI_MASK_HEAD.POOLER_RESOLUTION: 28}}
train: [iitd]
test: [iitd]
