"""The flags that several commands declare alike. `flags` turns their text into values."""

from pathlib import Path

import click

FILE = click.Path(path_type=Path)
PORT = click.IntRange(0, 65535)

feature_gates_option = click.option(
    "--feature-gates", multiple=True, metavar="NAME=BOOL,...", help="Overrides the config's gates."
)
output_option = click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", help="The format."
)
