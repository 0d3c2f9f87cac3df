import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from playwright.sync_api import expect

import isotrope as iso
from isotrope.plot.colours import PALETTE
from tests.oracles import EXAMPLES

NAMES = ["</script><script>throw 1</script>", "<b>", "$x$", "%{x}", "=1+1", "体重", "{{ 1 }}", "<!--", '"&amp;']


def picture(page, chart="#cloud"):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return imread(io.BytesIO(page.locator(chart).screenshot()))[..., :3]


def pixels_of(image, colour):
    """Where a dot of this colour shows. Dots let a little of the white through."""
    return np.argwhere(np.abs(image - 0.1 - 0.9 * np.array(to_rgb(colour))).max(axis=2) < 0.09)


def point_at(page, colour, chart="#cloud"):
    y, x = np.median(pixels_of(picture(page, chart), colour), axis=0)
    page.hover(f"{chart} canvas", position={"x": x, "y": y})
    return page.locator(f"{chart} .tip")


@pytest.fixture(scope="module")
def penguins(command, tmp_path_factory):
    path = tmp_path_factory.mktemp("penguins") / "page.html"
    options = "--id id --label species --scale --missing em --report"
    command("pca", EXAMPLES / "penguins.csv", *options.split(), path)
    return path


def test_the_page_says_what_was_read_and_how_it_was_made(visit, penguins):
    page = visit(penguins)
    expect(page.locator("#read")).to_contain_text("344 rows of 5 columns, from penguins.csv")
    expect(page.locator("#read")).to_contain_text('"island", "sex"')
    expect(page.locator("#found")).to_contain_text("Filled 8 empty cell(s)")
    expect(page.locator("#command")).to_contain_text("--id id --label species --scale --missing em")
    expect(page.locator("#answer")).to_contain_text("by the rule “Parallel analysis”")
    assert page.locator("#scree").evaluate("image => image.naturalWidth") > 0


def test_the_legend_filters(visit, penguins):
    page = visit(penguins)

    def showing():
        image = picture(page)
        return [len(pixels_of(image, colour)) > 500 for colour in PALETTE[:3]]

    assert showing() == [True, True, True]
    page.click("#legend label:has-text('Chinstrap')")
    assert showing() == [True, False, True]
    page.dblclick("#legend label:has-text('Gentoo')")
    assert showing() == [False, False, True]


def test_the_scatter_turns_zooms_resets_and_changes_axes(visit, penguins):
    page = visit(penguins)

    def place():
        return pixels_of(picture(page), PALETTE[2]).mean(axis=0)

    start = place()
    page.drag_and_drop(
        *["#cloud canvas"] * 2, source_position={"x": 300, "y": 300}, target_position={"x": 600, "y": 300}
    )
    turned = place()
    assert np.abs(turned - start).max() > 50
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    assert np.abs(place() - turned).max() > 5
    page.dblclick("#cloud canvas", position={"x": 5, "y": 5})
    assert place() == pytest.approx(start, abs=2)
    page.select_option("#axis-z", "")
    assert place()[1] > start[1] + 50  # Gentoos have the largest first score.


@pytest.mark.parametrize("k", [1, 2, 3])
def test_pointing_names_the_row_and_names_stay_text(visit, tmp_path, k):
    frame = pd.DataFrame(np.random.default_rng(1).standard_normal((9, 9)), columns=NAMES)
    labels = pd.Series(NAMES, name="<i>")
    page = visit(iso.report(iso.PCA(k).fit(frame), frame, tmp_path / "page.html", labels, ids=NAMES[::-1]))
    assert page.locator("#legend label").all_text_contents() == sorted(NAMES)
    assert sorted(page.locator(".heat td:first-child").all_text_contents()) == sorted(NAMES)
    for name in NAMES[:3]:
        tip = point_at(page, PALETTE[sorted(NAMES).index(name)])
        assert tip.text_content() == f"{NAMES[-1 - NAMES.index(name)]}\n{name}"
        assert tip.is_visible()
    assert (page.locator("b").count(), page.locator("script").count()) == (0, 2)


def test_an_outlier_is_red_and_named(visit, tmp_path):
    rows = np.random.default_rng(0).uniform(size=(200, 4))
    pca = iso.PCA(2).fit(rows)
    rows[17] += 9
    page = visit(iso.report(pca, rows, tmp_path / "page.html", rows[:, 0].round(3)))
    assert point_at(page, PALETTE[8], "#distances").text_content() == f"row 17\n{rows[17, 0]:.3f}"
    expect(page.locator("#legend .scale")).to_be_visible()


def test_the_slider_rebuilds_mnist_in_a_small_page(visit, command, tmp_path):
    images, labels = EXAMPLES / "train-images-idx3-ubyte.gz", EXAMPLES / "train-labels-idx1-ubyte.gz"
    path, png = tmp_path / "mnist.html", tmp_path / "mnist.png"
    options = "--rows 5000: --no-center --keep-info 0.8"
    command("pca", images, "--labels", labels, *options.split(), "--plot", png, "--report", path)
    assert path.stat().st_size < 10e6
    assert all(len(pixels_of(imread(png)[:, :-150, :3], colour)) > 200 for colour in PALETTE[:10])

    page = visit(path)
    expect(page.locator("#scores")).to_contain_text("A random sample of 10,000 of 55,000 rows")
    assert page.locator(".examples figcaption").all_text_contents() == list("0123456789")
    original, errors = picture(page, ".examples img >> nth=0"), []
    for key, text in [("End", "k = 231: 98.5%"), ("Home", "k = 1: 43.4%")]:
        page.press("#k", key)
        expect(page.locator("#k-text")).to_contain_text(text)
        errors.append(np.abs(picture(page, ".rebuilt >> nth=0")[:88, :88] - original[:88, :88]).mean())
    assert errors[0] < errors[1] / 2


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """200 long column names, long IDs, and one row far out."""
    frame = pd.DataFrame(np.random.default_rng(0).standard_normal((60, 200))).add_prefix("expression_of_gene_")
    frame.iloc[17, 40] = 50
    ids, path = [f"{row}{'_identifier' * 10}" for row in range(60)], tmp_path_factory.mktemp("wide") / "page.html"
    return iso.report(iso.PCA().fit(frame), frame, path, ids, ids=ids, training=True)


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    """A flat scatter with two rows of groups of their own: one far out, and one near the middle."""
    rows = np.random.default_rng(0).standard_normal((300, 2)) * [3, 1]
    rows[:2] = [[0, 9], [1, 4]]
    path = tmp_path_factory.mktemp("flat") / "page.html"
    return iso.report(iso.PCA().fit(rows), rows, path, ["far", "near", *["other"] * 298])


def where(page, colour):
    return np.median(pixels_of(picture(page), colour), axis=0)


def out_of_view(page):
    """The text of the cells that pass the page's edge, or that overflow into the next."""
    return page.evaluate("""[...document.querySelectorAll("td, th")]
        .filter((cell) => cell.getBoundingClientRect().right > innerWidth || cell.scrollWidth > cell.clientWidth + 1)
        .map((cell) => cell.textContent)""")


def test_a_phone_shows_every_number_and_text_that_can_be_read(visit, wide):
    page = visit(wide, width=390)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert out_of_view(page) == []
    assert page.locator("#scores").bounding_box()["y"] < 600
    # The picture has 200 dots to the inch, and its smallest text is 8 points.
    assert page.locator("#scree").evaluate("image => image.width / image.naturalWidth") * 200 * 8 / 72 > 9


def test_a4_holds_every_component_and_charts_keep_their_shape(visit, wide):
    page = visit(wide)
    page.evaluate("""addEventListener("beforeprint", () => {
        const shape = (it) => [it.clientWidth, it.width / it.clientWidth, it.height / it.clientHeight];
        window.printed = [...document.querySelectorAll("canvas")].map(shape);
    })""")
    page.pdf(format="A4")
    printable = round((210 - 2 * 14) / 25.4 * 96)
    for width, across, down in page.evaluate("printed"):
        assert width <= printable
        assert across == down == 3
    assert page.locator("#cloud").bounding_box()["width"] > printable  # The screen has its own layout back.
    page.set_viewport_size({"width": printable, "height": 1000})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert out_of_view(page) == []
    expect(page.locator(".heat th").last).to_contain_text("PC8")


def test_the_keyboard_names_zooms_pans_and_resets(visit, flat):
    page = visit(flat)
    start = where(page, PALETTE[1])
    for keys, text in [("n", "row 0\nfar"), ("np", "row 0\nfar")]:
        page.locator("#cloud canvas").press_sequentially(keys)
        assert page.locator("#cloud .tip").text_content() == page.locator("#cloud [role=status]").text_content() == text
    page.keyboard.type("0+")
    zoomed = where(page, PALETTE[1])
    assert np.abs(zoomed - start).max() > 10
    page.keyboard.press("ArrowRight")
    assert where(page, PALETTE[1]) - zoomed == pytest.approx([0, 24], abs=2)
    page.keyboard.press("0")
    assert where(page, PALETTE[1]) == pytest.approx(start, abs=1)


def test_a_pinch_zooms_and_a_finger_then_pans(visit, flat):
    page = visit(flat, width=390)
    start, box = where(page, PALETTE[1]), page.locator("#cloud").bounding_box()
    y, x, screen = box["y"] + start[0], box["x"] + start[1], page.context.new_cdp_session(page)

    def swipe(*frames):
        for kind, fingers in zip(["Start", *["Move"] * (len(frames) - 1), "End"], [*frames, []], strict=True):
            points = [{"x": x + across, "y": y + down, "id": at} for at, (across, down) in enumerate(fingers)]
            screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})

    assert len(pixels_of(picture(page), PALETTE[0])) > 10
    swipe(*[[(-gap, 0), (gap, 0)] for gap in (30, 50, 70, 90)])
    assert len(pixels_of(picture(page), PALETTE[0])) < 10  # The far row has left the frame.
    zoomed = where(page, PALETTE[1])
    swipe(*[[(-40 - step, -40 + step)] for step in (0, 20, 30, 40)])
    assert where(page, PALETTE[1]) - zoomed == pytest.approx([40, -40], abs=3)


def test_any_of_forty_groups_can_be_picked_out(visit, tmp_path):
    rows = np.random.default_rng(0).standard_normal((400, 3))
    page = visit(iso.report(iso.PCA().fit(rows), rows, tmp_path / "page.html", [f"site {n % 40}" for n in range(400)]))
    assert page.locator("#legend label").all_text_contents() == [f"site {number}" for number in range(40)]

    def named():
        page.locator("#cloud canvas").press("0")
        return {page.keyboard.press("n") or page.locator("#cloud .tip").text_content() for _ in range(12)}

    page.fill("#find", "site 3")
    assert named() == {f"row {row}\nsite 3" for row in range(3, 400, 40)}
    page.fill("#find", "")
    page.locator("#legend input").last.press("Enter")
    assert named() == {f"row {row}\nsite 39" for row in range(39, 400, 40)}


def test_firefox_draws_the_scatter(firefox, penguins):
    image = imread(firefox(penguins))[:, :900, :3]  # The legend, which needs no script, is further right.
    assert all(len(pixels_of(image, colour)) > 500 for colour in PALETTE[:3])
