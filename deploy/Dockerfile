# Batch inference on an NVIDIA GPU. NOT YET BUILT OR RUN.
#
#   docker build -f deploy/Dockerfile -t boxwright .      (from the repository's root)
#   docker run --rm --gpus all --user "$(id -u):$(id -g)" -v "$PWD:/data" \
#       boxwright model.onnx photos --out results.jsonl
#
# The cuda extra brings CUDA and cuDNN as wheels. The host supplies the driver, through the
# NVIDIA Container Toolkit.
FROM python:3.12-slim

# For class names beyond ASCII in drawn images.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends fonts-dejavu-core \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /src
COPY pyproject.toml README.md dvc.yaml params.yaml ./
COPY components components
COPY deploy deploy
COPY pipelines pipelines
RUN pip install --no-cache-dir ".[cuda]"

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN useradd --create-home boxwright
USER boxwright
WORKDIR /data

# cuda, not auto: a container started without its GPU should fail, not crawl.
ENTRYPOINT ["boxwright", "predict", "--device", "cuda"]
CMD ["--help"]
