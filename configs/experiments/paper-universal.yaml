title: Ahmad and Fuller's Table 7
models:
  r101: {config: paper_r101}
train: [ubiris]
retune: {dataset: casia_interval, images: [100], settings: {SOLVER.MAX_ITER: 1000}}
test: [casia_interval, ubiris, notre_dame, iitd]
folds: [0, 1, 2, 3]
