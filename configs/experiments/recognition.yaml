# What each segmenter costs in recognition, on frontal eyes and on their off-axis copies.
recognition:
  dataset: iitd
  proportions: 80-10-10
  split: test
  masks: [compact, fcn, truth]
  encoders: [learned, log-gabor]
