"""``isotrope export``"""

from __future__ import annotations

import click

from isotrope.cli import options


@click.command()
@click.argument("model")
@click.argument("output", metavar="OUT.onnx")
@options.mapping
@options.choice("--dtype", "float32", "float64", help="The type of the graph's input and output.")
def command(model: str, output: str, inverse: bool, l2: bool, exclude: tuple[int, ...] | None, dtype: str) -> None:
    """Write a saved model as an ONNX graph."""
    from isotrope.cli.applying import saved_model
    from isotrope.cli.console import note
    from isotrope.cli.inputs import check_outputs
    from isotrope.files.models.onnx import write_onnx
    from isotrope.methods.portable import Portable

    check_outputs({"model": model}, None, output)
    steps = Portable.of(saved_model(model, exclude, inverse), inverse, l2, dtype)
    write_onnx(output, steps)
    note(f"Wrote {output}: {dtype} rows of {len(steps.input_names):,} -> {len(steps.output_names):,}.")
