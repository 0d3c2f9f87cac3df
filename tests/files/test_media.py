"""Images and sound, in and out."""

import struct
import wave
import zlib
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image
from scipy.io import wavfile

from isotrope.cli import main
from isotrope.core.errors import InputError
from isotrope.files.dataset import open_dataset

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 6, 5, 3), np.uint8)
NAMES = [f"{kind}/{number}.png" for kind in ("cat", "dog") for number in (1, 2, 3, 10, 11, 20)]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command, status=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result.stderr


def save_folder(images=IMAGES):
    for name, pixels in zip(NAMES, images, strict=True):
        Path("pets", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(Path("pets", name))


def pixels_of(path):
    with Image.open(path) as image:
        return np.asarray(image)


def test_a_folder_with_subfolders_as_labels(read):
    save_folder()
    Path("pets/notes.txt").write_text("hello")
    Path("pets/cat/._1.png").write_text("a Mac's own")
    result = read("pets", rows=slice(2, None))
    assert_array_equal(result.values, IMAGES.reshape(12, -1)[2:])
    assert (result.ids, result.labels) == (NAMES[2:], ["cat"] * 4 + ["dog"] * 6)
    assert result.dataset.image_shape == (6, 5, 3)
    assert '"notes.txt"' in result.notes
    assert_array_equal(read([f"pets/{name}" for name in NAMES]).values, IMAGES.reshape(12, -1))


def test_grey_palette_transparent_and_turned_images_are_read_as_they_look(read):
    Path("pets").mkdir()
    Image.new("L", (8, 16), 7).save("pets/1.png")
    Image.new("RGB", (8, 16), (255, 0, 0)).convert("P").save("pets/2.png")
    Image.new("RGBA", (8, 16), (0, 0, 0, 0)).save("pets/3.png")
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.repeat(np.uint8([[0, 255]] * 8), 8, axis=1)).save("pets/4.jpg", exif=exif)
    images = read("pets").values.reshape(4, 16, 8, 3)
    assert images[:3, 0, 0].tolist() == [[7, 7, 7], [255, 0, 0], [255, 255, 255]]
    assert_allclose(images[3, :, 0, 0], [0] * 8 + [255] * 8, atol=2)


@pytest.mark.parametrize("images", [IMAGES, IMAGES[..., 0], IMAGES[..., 0] * np.uint16(257)], ids=["rgb", "grey", "16"])
def test_images_come_back_from_their_scores(images):
    save_folder(images)
    run("pca pets -o scores.csv --save model.npz --rebuilt again/")
    run("apply model.npz scores.csv --inverse -o back/")
    for folder in ("again", "back"):
        assert_array_equal([pixels_of(Path(folder, name)) for name in NAMES], images)
    run("apply model.npz pets/dog/1.png -o one.npy")
    assert_allclose(
        np.load("one.npy")[0, :3], np.loadtxt("scores.csv", usecols=(2, 3, 4), skiprows=1, delimiter=",")[6]
    )


def test_whitened_images_are_stretched():
    save_folder()
    run("whiten pets --method zca -o white.npy")
    run("whiten pets --method zca -o white/")
    white = np.load("white.npy")[0].reshape(6, 5, 3)
    assert_allclose(pixels_of("white/cat/1.png"), 255 * (white - white.min()) / np.ptp(white), atol=0.501)
    assert "not an empty folder" in run("whiten pets -o white/", 1)
    assert "in an input folder" in run("whiten pets -o pets/cat/1.png", 1)
    assert "--rebuilt" in run("pca pets -k 2 -o scores/", 1)
    assert sorted(path.name for path in Path().iterdir()) == ["pets", "white", "white.npy"]


def test_ids_cannot_lead_out_of_the_folder():
    save_folder()
    run("pca pets -k 1 --save model.npz")
    Path("scores.csv").write_text("file,PC1\n../up.png,1\n/top.png,2\ntop.jpg,3\n")
    run("apply model.npz scores.csv --inverse --id file -o back/")
    assert sorted(path.name for path in Path("back").iterdir()) == ["top-3.png", "top.png", "up.png"]


@pytest.mark.parametrize("picture", [IMAGES.reshape(18, 20, 3), IMAGES.reshape(30, 36)], ids=["rgb", "grey"])
@pytest.mark.parametrize("turned", [False, True])
def test_a_picture_is_compressed_by_columns_or_by_rows(turned, picture):
    Image.fromarray(picture).save("photo.png")
    run("pca photo.png -k 4 --rebuilt small.png -o scores.npy --save model.npz" + " --transpose" * turned)
    run("apply model.npz scores.npy --inverse -o back.png")
    lines = np.swapaxes(picture, 0, int(turned))
    matrix = lines.reshape(len(lines), -1).astype(float)
    u, s, vt = np.linalg.svd(matrix - matrix.mean(axis=0))
    rebuilt = np.swapaxes((u[:, :4] * s[:4] @ vt[:4] + matrix.mean(axis=0)).reshape(lines.shape), 0, int(turned))
    for name in ("small.png", "back.png"):
        assert_allclose(pixels_of(name), rebuilt.clip(0, 255), atol=0.501)


def declaring(content, side):
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-30], "truncated or damaged"),
        (lambda content: content[:60] + b"x" + content[61:], "truncated or damaged"),
        (lambda content: b"a,b\n1,2\n", "truncated or damaged"),
        (lambda content: declaring(content, 4), "one size"),
        (lambda content: declaring(content, 10_000), "limit of 67,108,864 pixels"),
        (lambda content: declaring(content, 2**30), "limit of 67,108,864 pixels"),
    ],
)
def test_a_bad_image_is_named(damage, message, read):
    save_folder()
    dataset, path = open_dataset("pets"), Path("pets/dog/2.png")
    path.rename("pets/dog/old")
    path.write_bytes(damage(Path("pets/dog/old").read_bytes()))
    with pytest.raises(InputError, match="pets changed while it was being read"):
        list(dataset.chunks())
    with pytest.raises(InputError, match=rf"2\.png .*{message}"):
        read("pets")


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_samples_of_any_depth(size, read):
    samples = np.random.default_rng(0).integers(-(2 ** (8 * size - 1)), 2 ** (8 * size - 1), (50, 2))
    with wave.open("a.wav", "wb") as sound:
        sound.setparams((2, size, 8000, 0, "NONE", ""))
        sound.writeframes((samples + 128 * (size == 1)).astype("<i8").reshape(-1, 1).view("u1")[:, :size].tobytes())
    result = read("a.wav")
    assert_array_equal(result.values, samples)
    assert (result.dataset.schema.sample_rate, result.dataset.schema.full_scale) == (8000, 2 ** (8 * size - 1))


def test_separated_sources_can_be_listened_to():
    time = np.arange(4000) / 8000
    sources = np.column_stack([np.sin(2 * np.pi * 440 * time), time * 97 % 1 - 0.5])
    mixed = np.int16(sources @ [[9000, 4000], [5000, -8000]])
    wavfile.write("mixed.wav", 8000, mixed)
    run("ica mixed.wav -o sources.wav --rebuilt again.wav --save model.npz")
    run("apply model.npz mixed.wav -o tracks/")
    rate, found = wavfile.read("sources.wav")
    assert rate == 8000
    assert np.abs(np.corrcoef(found.T, sources.T)[:2, 2:]).max(axis=0).min() > 0.99
    assert_allclose(np.abs(found).max(axis=0), 0.9 * 2**15, atol=1)
    assert_array_equal(wavfile.read("tracks/IC1.wav")[1], found[:, 1])
    assert_array_equal(wavfile.read("again.wav")[1], mixed)
    run("ica mixed.wav --exclude 0 -o clean.wav --rebuilt clean.npy")
    assert_allclose(wavfile.read("clean.wav")[1], np.load("clean.npy"), atol=0.501)

    wavfile.write("float.wav", 8000, np.float32(mixed / 2**15))
    assert "same bit depth" in run("apply model.npz float.wav -o out.wav", 1)
    wavfile.write("fast.wav", 16000, mixed)
    assert "sample rate is 8000 in mixed.wav, and 16000 in fast.wav" in run("ica mixed.wav fast.wav", 1)
    assert "no sample rate" in run("ica clean.npy -o out.wav", 1)
    Path("cut.wav").write_bytes(Path("mixed.wav").read_bytes()[:-400])
    assert "truncated or damaged" in run("ica cut.wav", 1)
