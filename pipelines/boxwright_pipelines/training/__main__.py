"""One of the processes that torchrun starts. Its argument is a `TrainJob` as JSON."""

import sys

from boxwright.errors import BoxwrightError
from boxwright_pipelines.lifetime import end_with_parent
from boxwright_pipelines.training.job import TrainJob, train_model

if __name__ == "__main__":
    end_with_parent()
    try:
        train_model(TrainJob.model_validate_json(sys.argv[1]))
    except BoxwrightError as error:
        sys.exit(f"Error: {error}")
