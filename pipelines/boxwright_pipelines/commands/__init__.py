"""The pipeline's commands, which the `boxwright` command line finds through an entry point.

They import what they need when they run, so that `--help` is quick and works without torch.
"""

import typer

from boxwright_pipelines.commands.anchors import anchors
from boxwright_pipelines.commands.check import check
from boxwright_pipelines.commands.evaluate import evaluate
from boxwright_pipelines.commands.init import init
from boxwright_pipelines.commands.releases import releases, rollback
from boxwright_pipelines.commands.run import run, schedule
from boxwright_pipelines.commands.stage import stage

app = typer.Typer()
for _command in (init, check, run, schedule, releases, rollback, evaluate, anchors, stage):
    app.command()(_command)
