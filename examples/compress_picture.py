"""Draws a photograph beside its compression by columns and by rows, each made by one command.

python examples/compress_picture.py [picture-compression.jpg]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from matplotlib.cbook import get_sample_data
from matplotlib.figure import Figure
from PIL import Image

# Grace Hopper, by the US Navy. It comes with matplotlib.
PHOTO = get_sample_data("grace_hopper.jpg", asfileobj=False)
SETTINGS = ["-k 10", "-k 10 --transpose", "-k 40"]


def main(output="picture-compression.jpg"):
    pictures = {"the photograph": Image.open(PHOTO)}
    with tempfile.TemporaryDirectory() as folder:
        rebuilt = Path(folder, "rebuilt.png")
        for setting in SETTINGS:
            command = ["isotrope", "pca", PHOTO, *setting.split(), "--rebuilt", rebuilt]
            subprocess.run([sys.executable, "-m", *command], check=True, stdout=subprocess.DEVNULL)
            with Image.open(rebuilt) as picture:
                pictures[setting] = picture.copy()
    figure = Figure((10, 3.2), layout="constrained")
    for ax, (title, picture) in zip(figure.subplots(1, len(pictures)), pictures.items(), strict=True):
        ax.imshow(picture)
        ax.set_title(title)
        ax.set_axis_off()
    figure.savefig(output, dpi=120)


if __name__ == "__main__":
    main(*sys.argv[1:])
