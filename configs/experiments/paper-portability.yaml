title: Ahmad and Fuller's Tables 3 and 4
models:
  r101: {config: paper_r101}
train: [casia_interval, ubiris, notre_dame, iitd]
test: [casia_interval, ubiris, notre_dame, iitd]
folds: [0, 1, 2, 3]
