# `plan` validates params.yaml and writes one file a stage: that stage's parameters and a
# fingerprint of its code (for `download`, of the source too). A stage reruns when its file or an
# upstream output changes, and only then.
params:
  - params.yaml

stages:
  plan:
    cmd: boxwright stage plan
    always_changed: true
    outs:
      - artifacts/plan:
          persist: true

  download:
    cmd: boxwright stage download
    deps:
      - artifacts/plan/download.json
    outs:
      - artifacts/download

  augment:
    cmd: boxwright stage augment
    deps:
      - artifacts/plan/augment.json
      - artifacts/download
    outs:
      - artifacts/augment/recipe.json
      - artifacts/augment/preview.jpg
      - artifacts/augment/shards:
          cache: false

  train:
    cmd: boxwright stage train
    deps:
      - artifacts/plan/train.json
      - artifacts/augment/recipe.json
    outs:
      - artifacts/train/checkpoint.safetensors
      - reports/training.csv
      - reports/validation.csv

  evaluate:
    cmd: boxwright stage evaluate
    deps:
      - artifacts/plan/evaluate.json
      - artifacts/download
      - artifacts/train/checkpoint.safetensors
    outs:
      - artifacts/evaluate
      - reports/plots
    metrics:
      - reports/metrics.json

  export:
    cmd: boxwright stage export
    deps:
      - artifacts/plan/export.json
      - artifacts/download
      - artifacts/train/checkpoint.safetensors
      - artifacts/evaluate
    outs:
      - artifacts/export

  report:
    cmd: boxwright stage report
    deps:
      - artifacts/plan/report.json
      - artifacts/download
      - artifacts/augment/preview.jpg
      - reports/training.csv
      - reports/metrics.json
      - artifacts/evaluate
      - artifacts/export
    outs:
      - reports/index.html
      - reports/label_mistakes.csv
      - reports/fiftyone.json

plots:
  - Loss:
      template: simple
      x: epoch
      y:
        reports/training.csv: loss
  - Validation:
      template: linear
      x: epoch
      y:
        reports/validation.csv: val_score
      y_label: mAP, or accuracy for a classifier
  - Precision and recall:
      template: simple
      x: recall
      y:
        reports/plots/precision_recall.json: [all_classes, weakest_class]
      y_label: precision
  - Confusion:
      template: confusion
      x: predicted
      y:
        reports/plots/confusion.json: actual
