# The layout of this project. Leave it as it is.
format_version: 1
# Fixes the first weights and the order and augmentation of images, but not the splits.
seed: 0

# The labelled images.
data:
  # A folder, a zip or tar, a URL, or one of demo, bccd, pikachu, bananas, hotdog, cifar10; or a
  # list of such, each in its own format.
  source: demo
  # auto, coco, voc, yolo, csv, cvat, label-studio, labelme, createml, kitti, huggingface, recordio,
  # cifar, or folders (a folder a class).
  format: auto
  # What four numbers without names mean: xyxy (corners), xywh, or cxcywh (centre and size).
  box_format: auto
  # Of label files and names in a zip that are not Unicode, such as cp1252 or cp932.
  encoding: null
  # What an archive must hash to, as sha256:HEX (or sha512, sha1, md5).
  checksum: null
  # Files and folders of the source to pass over, as patterns such as "old" or "*_v1.json".
  exclude: []
  # New names for classes, as {Car: vehicle, van: vehicle, blurry: null}. null drops a class.
  rename: {}
  # Take images that have no labels as showing nothing.
  unlabelled_as_background: false
  # Keep "Car" and "car" as two classes. Names of one letter are always kept apart.
  case_sensitive_classes: false
  # The share of images that may be left out as broken before the run stops.
  max_unusable: 0.05
  # The share of boxes that may be reversed or out of frame before they are taken to follow another
  # convention, and the run stops. 1 takes any boxes as written.
  max_repaired: 0.25
  # The share of images that picks the best epoch, unless the source has enough for that.
  val_share: 0.1
  # The share of images held out for the final metrics, unless the source holds enough out. Set to
  # another value, it fills a smaller test split of the source's up to that.
  test_share: 0.15
  # Which share is held out: with test_share 0.25, folds 0 to 3 test on different quarters.
  fold: 0
  # A regular expression: images whose paths give the same match stay in one split.
  group_by: null

# The network.
model:
  # To detect: ssd, ssd_large (more accurate, far slower) or tiny_ssd. To classify: classifier or
  # resnet18_scratch. auto is ssd or classifier.
  name: auto
  # Any timm model with feature maps, such as resnet50.a1_in1k. For ssd and classifier.
  backbone: auto
  # The backbone's start: pretrained (from the Hugging Face Hub), none, or a local file (for
  # ssd_large, a folder).
  weights: pretrained
  # The input: its longer side, or [width, height], in multiples of 32. auto follows the data.
  image_size: auto

# Random changes to the training images. 0 turns any of them off.
augment:
  # Chance of a mirror image. auto is 0.5, or 0 if mirroring turns one class into another.
  flip_left_right: auto
  # Chance of an upside-down image. 0.5 may suit microscopes and textures.
  flip_up_down: 0.0
  # Chance of a quarter turn. 0.5 may suit objects that lie any way round.
  quarter_turn: 0.0
  # Zoom in or out by a factor of up to 1 + scale.
  scale: 0.35
  # Change the ratio of width to height by a factor of up to 1 + stretch.
  stretch: 0.1
  # Move the image by up to this share of its size.
  shift: 0.1
  # Chance of a close crop, enlarged up to twice, that keeps min_visible of each object in it.
  crop: 0.0
  # An object with less than this share in view counts as neither object nor background.
  min_visible: 0.3
  # Chance of four images in one, for a detector. auto is 0.5, or 0 for large objects.
  mosaic: auto
  # Change brightness by up to this share.
  brightness: 0.25
  # Change contrast by up to this share.
  contrast: 0.2
  # Change saturation by up to this share.
  saturation: 0.3
  # Turn hues by up to this share of the colour wheel.
  hue: 0.015

# How the model learns. What auto chose is printed when training starts.
train:
  # quick takes minutes on a CPU; full takes several times as long and is more accurate. auto is
  # quick on a CPU and full on a GPU.
  effort: auto
  # Passes over the training images.
  epochs: 9
  # Images a step, on each device.
  batch_size: auto
  # The highest rate of the new layers.
  learning_rate: auto
  # The backbone's rate as a share of that. 0 freezes the backbone.
  backbone_rate: auto
  # A pretrained backbone's layers up to this stride do not learn. 0 lets all of them learn.
  frozen_stride: auto
  # Validate and keep an EMA of the weights, which is steadier than the last step.
  average_weights: true
  # Stop after this many epochs without a better validation score. 0 never stops early.
  patience: 50
  # Shorten training to end within this time. The model then depends on the machine's speed.
  max_minutes: null
  # For ssd's usual backbone: after training, try a network with a third of the inner channels, and
  # keep it if it is as accurate. auto tries if the data proves easy, with quick effort and neither
  # epochs nor max_minutes set.
  prune: auto
  # Fine-tune from a checkpoint file or a release's number. Classes carry over by name.
  start_from: null
  # The most images without labels to learn from, through a larger model's predictions. auto is
  # three for each labelled image, or ten with full effort, if model.weights is pretrained.
  unlabelled: auto
  # The most disk for the frozen features that ssd_large keeps on a CPU, in .boxwright/.
  cache_gb: 20.0
  # For tiny_ssd: train as the tutorial does, with plain SGD and every negative anchor.
  tutorial_recipe: false
  # auto takes CUDA, with mixed precision, when there is a GPU.
  device: auto
  # GPUs (or CPU processes) on this machine. More than one trains under torchrun.
  devices: 1
  # Processes that augment images for each device. The model does not depend on it.
  workers: auto

# How a detector's candidates become detections, in evaluation and in the exported file.
detect:
  # A box is dropped if it overlaps a better one of its class by more than this IoU.
  nms_iou: 0.6
  # For ssd: after NMS, the anchors around each detection refine its box and its score.
  vote: true
  # The most detections an image. auto leaves ample room over the most crowded labelled image.
  max_detections: auto
  # The share of objects that must be found: 0.9 for every class, or by class, as {crack: 0.95}.
  # Thresholds are lowered to reach it, and the release gate holds the model to it.
  min_recall: null
  # The share of detections that must be right, written as min_recall is. Thresholds are raised to
  # reach it.
  min_precision: null
  # The least score to report, by class, as {crack: 0.3}. Other classes' are chosen on the
  # validation split.
  thresholds: {}

# Smaller variants of the model, each written only if it loses at most 0.01 on validation.
export:
  # Also write model.int8.onnx, which is faster on a CPU.
  int8: false
  # Also write model.fp16.onnx, meant for GPUs.
  fp16: false

# What `boxwright run` asks of a model before it goes live.
release:
  # A model goes live only with at least this mAP (accuracy for a classifier).
  min_score: 0.0
  # The same floor for each class's AP (recall for a classifier).
  min_class_score: 0.0
  # The test images must rule out that the new model's mAP (accuracy) is this much under the live
  # one's. On fewer than 100 images that widens, to twice as much on 25. Nor may the losses of
  # successive releases add up to more.
  max_drop: 0.05
  # The most that a class's recall or precision may fall, at each file's own thresholds.
  max_served_drop: 0.1
  # A class has collapsed if it loses more than this share of the live model's AP (recall).
  max_class_drop: 0.5
  # A model waits for --force if the data, a split or a class has lost more than this share of its
  # images or objects since the live release.
  max_data_loss: 0.3
  # The fewest images that neither model was trained on to base a decision on.
  min_images: 10
  # Export the INT8 model, which is faster on a CPU, judge it, and serve it as current.onnx.
  int8: false
  # An Apprise URL that is told of each release, hold-back and failure. It is a secret: write only
  # its scheme here, as "slack://***", and put the whole URL in BOXWRIGHT_NOTIFY_URL.
  notify: ""
  # How many releases to keep on this machine. The live one is always among them.
  keep: 10
  # The releases' folder on the DVC remote. Empty names it after the project's first commit.
  remote_folder: ""
