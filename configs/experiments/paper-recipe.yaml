title: Ahmad and Fuller's recipe on IITD
models:
  r101: {config: paper_r101_cpu}
train: [iitd]
test: [iitd]
score_stages: true
