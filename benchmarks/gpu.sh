#!/bin/sh
# Every test and benchmark that needs a GPU. It needs no installation, DVC or Prefect: only the
# libraries of the train stage. Arguments go to training_gpu.py; the default source is the demo.
cd "$(dirname "$0")/.." || exit
export PYTHONPATH="$PWD/components:$PWD/deploy:$PWD/pipelines${PYTHONPATH:+:$PYTHONPATH}"

python -c "import torch; print(torch.cuda.get_device_name())" || exit
[ $# -gt 0 ] || set -- demo
status=0
# Only pytest sees the marks on a fixture's parameters. A file that it cannot import here is named,
# and fails the run if it has a mark of its own.
collected=$(python -m pytest --collect-only -q -rE -m gpu tests)
printf '%s\n' "$collected" | sed -n 's/^ERROR tests/Not collected: tests/p'
{
    printf '%s\n' "$collected" | sed -n 's/^\(tests[^: ]*\)::.*/\1/p'
    grep -rl --include='test_*.py' 'mark.gpu' tests
} | sort -u | xargs python -m pytest -q -m gpu --continue-on-collection-errors || status=1
python benchmarks/box_ops.py --device cuda || status=1
python benchmarks/training_gpu.py "$@" || status=1
exit $status
