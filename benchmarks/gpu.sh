#!/bin/sh
# Every test and benchmark that needs a GPU. It needs no installation, DVC or Prefect: only the
# libraries of the train stage. Arguments go to training_gpu.py; the default source is the demo.
cd "$(dirname "$0")/.." || exit
export PYTHONPATH="$PWD/components:$PWD/deploy:$PWD/pipelines${PYTHONPATH:+:$PYTHONPATH}"

python -c "import torch; print(torch.cuda.get_device_name())" || exit
[ $# -gt 0 ] || set -- demo
status=0
grep -rl --include='test_*.py' 'mark.gpu' tests | xargs python -m pytest -q -m gpu || status=1
python benchmarks/box_ops.py --device cuda || status=1
python benchmarks/training_gpu.py "$@" || status=1
exit $status
