"""Short text files, as people save them."""

import csv
import gzip
import io
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from isotrope.core.errors import InputError, command_line
from tests.oracles import DATA, EXAMPLES

NAMES = ("length", "mass", "depth")
VALUES = np.array([[39.1, 3750.5, -18], [39.5, 13800, 17], [40.25, 1234567.5, 0], [36.7, 950, 19]])
ROWS = [
    ["bird", *NAMES],
    ["007", "39.1", "3750.5", "-18"],
    ["A2", "39.5", "13800", "17"],
    ["A3", "40.25", "1234567.5", "0"],
    ["A4", "36.7", "950", "19"],
]


def table(separator=",", end="\n", spell=str, rows=ROWS):
    body = ([row[0], *map(spell, row[1:])] for row in rows[1:])
    return "".join(separator.join(row) + end for row in [rows[0], *body])


def grouped(thousands, decimal, quote=""):
    marks = str.maketrans({",": thousands, ".": decimal})
    return lambda cell: quote + f"{float(cell):,}".removesuffix(".0").translate(marks) + quote


def below_header(line):
    return table().replace("\n", f"\n{line}\n", 1)


CLEAN = table()
SAME = {
    "clean": CLEAN,
    "tabs": table("\t"),
    "pipes": table("|"),
    "spaces": table(" "),
    "aligned": table("   ", "  \n", lambda cell: cell.rjust(12)),
    "tabs and spaces": table(" \t\t"),
    "padded": table(" , "),
    "windows": table(end="\r\n"),
    "old mac": table(end="\r"),
    "doubled line ends": table(end="\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "decimal commas": table(";", spell=grouped("", ",")),
    "quoted decimal commas": table(spell=grouped("", ",", '"')),
    "decimal commas and spaces": table(" ", spell=grouped("", ",")),
    "thousands commas": table(spell=grouped(",", ".", '"')),
    "thousands points": table(";", spell=grouped(".", ",")),
    "thousands spaces": table(";", spell=grouped("\N{NO-BREAK SPACE}", ",")),
    "thousands apostrophes": table(";", spell=grouped("'", ".")),
    "exponents": table(spell=lambda cell: f"{float(cell):+.8E}"),
    "fortran": table(" ", spell=lambda cell: f"{float(cell):.8E}".replace("E", "D")),
    "units": table(spell=lambda cell: f"{cell} mm"),
    "dollars": table(spell=lambda cell: f"${cell}".replace("$-", "-$")),
    "accountants' minus": CLEAN.replace("-18", "(18)"),
    "typographers' minus": CLEAN.replace("-18", "\N{MINUS SIGN}18"),
    "full width": CLEAN.replace("39.1", "".join(chr(ord(sign) + 0xFEE0) for sign in "39.1")),
    "title": "Birds of 2007\n\n" + CLEAN,
    "padded title": "Birds,,,\n,,,\n" + CLEAN,
    "settings": "Exported,2020-08-02\nRows,4\n" + CLEAN,
    "comments": "# made by hand, twice\n# rows: 4\n" + CLEAN,
    "separator line": "sep=;\n" + table(";"),
    "fence": f"```csv\n{CLEAN}```\n",
    "groups above": ",Size,,\n" + CLEAN,
    "units below": below_header(",mm,g,mm"),
    "rule below": below_header("----,----,-,-"),
    "empty rows": below_header("\n,,,\n   ") + ",,,\n\n",
    "trailing separator": table(end=",\n"),
    "trailing separator in rows only": table(end=",\n").replace(",\n", "\n", 1),
    "empty columns": table(",,"),
    "total": CLEAN + "Total,155.55,1253068,18\n",
    "note": CLEAN + "\nSource: the field station,,,\n",
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": table("\t").encode("utf-16"),
    "gzipped": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAME)
def test_each_form_gives_the_clean_result(form, read, saved):
    result = read(saved(SAME[form]), id="bird")
    assert_array_equal(result.values, VALUES)
    assert (result.names, result.ids) == (NAMES, ["007", "A2", "A3", "A4"])


def test_penguins_match_a_plain_parse(read):
    with (EXAMPLES / "penguins.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    result = read(EXAMPLES / "penguins.csv", label="species")
    assert result.names == ("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g", "year")
    assert_array_equal(result.values, [[float(row[name] or "nan") for name in result.names] for row in rows])
    assert result.labels == [row["species"] for row in rows]
    assert result.rows == list(range(2, 346))
    assert result.notes == 'Set aside as row numbers or IDs: "id". Set aside as text or dates: "island", "sex".'


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("gbk", ["种类", "喙长度", "体重", "鳍的长度"]),
        ("cp1252", ["espèce", "longueur mesurée", "masse à jeun", "température"]),
        ("cp1252", ["São Paulo", "price £", "m²", "°C"]),
        ("cp1250", ["druh", "délka", "šířka", "výška"]),
        ("cp932", ["データ", "身長①", "体重", "年齢"]),
        ("cp1251", ["вид птицы", "длина клюва", "масса тела", "глубина"]),
        ("utf-8", ["👨\u200d🔬 ✅", "é", "µ", "|"]),
    ],
)
def test_headers_in_other_scripts(encoding, names, read, saved):
    result = read(saved(table(rows=[names, *ROWS[1:]]).encode(encoding)))
    assert result.names == tuple(names[1:])
    assert_array_equal(result.values, VALUES)


def test_utf_16_with_no_mark_asks_for_its_encoding(read, saved):
    path = saved(CLEAN.encode("utf-16-le"))
    with pytest.raises(InputError, match='encoding="utf-16-le"'):
        read(path)
    assert_array_equal(read(path, encoding="utf-16-le").values, VALUES)


def test_a_named_encoding_is_used(read, saved):
    assert read(saved("é;b\n1,5;2\n3;4\n".encode("mac_roman")), encoding="mac_roman").names == ("é", "b")


@pytest.mark.parametrize("missing", ["", " ", "NA", "n/a", "NaN", "#N/A", "null", "None", "?", "-", "."])
def test_spellings_of_missing(missing, read, saved):
    values = read(saved(CLEAN.replace("39.1", missing))).values
    assert_array_equal(values, np.where(VALUES == 39.1, np.nan, VALUES))


def test_a_first_row_of_missing_values_is_kept(read, saved):
    assert np.isnan(read(saved(below_header("A0,NA,NA,NA"))).values[0]).all()


@pytest.mark.parametrize("word", ["oops", "#DIV/0!", "<0.1", "1_0", "39.1.2"])
@pytest.mark.parametrize(("cell", "line"), [("39.1", 2), ("36.7", 5)])
def test_a_stray_word_is_an_error_with_its_line(word, cell, line, read, saved):
    with pytest.raises(InputError, match=re.escape(f'line {line}, column "length": "{word}" is not a number')):
        read(saved(CLEAN.replace(cell, word)))


def test_a_word_in_most_cells_does_not_hide_a_numeric_column(read, saved):
    with pytest.raises(InputError, match='line 2, column "lead"'):
        read(saved("iron,lead\n3,<0.1\n5,<0.1\n4,0.4\n9,<0.1\n"))


@pytest.mark.parametrize(("cell", "as_decimal", "as_thousands"), [("1.234", ".", ","), ("1,234", ",", ".")])
def test_an_ambiguous_number_names_the_option(cell, as_decimal, as_thousands, read, saved):
    path = saved(f"a;b\n5;7\n{cell};2\n")
    with command_line(), pytest.raises(InputError, match=f'line 3: "{cell}" can be read in two ways. Pass --decimal'):
        read(path)
    assert read(path, decimal=as_decimal).values[1, 0] == 1.234
    assert read(path, decimal=as_thousands).values[1, 0] == 1234


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n \n", "no rows of data"),
        ("a,b\n", "no rows of data"),
        ("a,b\nx,y\nz,w\n", "no columns of numbers"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8\n", "line 4 has 2 cells"),
        ("a,b\n1,2\n4,5,6\n7,8\n", "line 3 has 3 cells"),
        ("1,2\n4,5,6\n7,8,9\n", "line 1 has 2 cells"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 1: the header names 2 of 4"),
        ("weight\n1,5\n3,25\n", "line 1: the header names 1 of 2"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3: a quote is not closed"),
        ('a,t\n1,x\n3,"y\n5,"z\n', "line 3: a quote is not closed"),
        ("a;b\n1,5;2,5\n3.5;4,5\n", 'line 3, column "a".*decimal mark'),
        ("a,b\n<0.1,<0.2\n3,5\n4,1\n2,2\n", 'line 2, column "a": "<0.1" is not a number'),
        ("[[1,2,3,4],\n[4,5,7,1],\n[2,2,9,3]]\n", "starts a list"),
        ('{"id":"a","v":[1,2,3,4]}\n{"id":"b","v":[4,5,7,1]}\n', "starts a list"),
        ("a,(0.5, 2, 3)\nb,(1.5, 7, 1)\n", "starts a list"),
        ("1.5,oops,3\n2.5,7,1\n3.5,8,2\n", 'line 1, column "2"'),
    ],
)
def test_faults_are_named(text, message, read, saved):
    with pytest.raises(InputError, match=message):
        read(saved(text))


@pytest.mark.parametrize("options", [{}, {"delimiter": ","}, {"fmt": "%12.2f"}, {"header": "Some readings today, raw"}])
def test_numpy_text_has_no_header(options, read, saved):
    stream = io.StringIO()
    np.savetxt(stream, VALUES, **options)
    result = read(saved(stream.getvalue()))
    assert_array_equal(result.values, VALUES)
    assert result.names is None


def test_a_second_unnamed_column_may_be_part_of_an_index(read, saved):
    assert 'Analysed "column 2", which may only number' in read(saved(",,a\n0,0,1.5\n0,1,2\n1,0,7\n")).notes


def test_header_is_not_a_line_number(read, saved):
    with pytest.raises(InputError, match="header must be True or False"):
        read(saved(CLEAN), header=0)


def test_numpy_header_is_used(read, saved):
    assert read(saved("# a b\n1 2\n4 3\n")).names == ("a", "b")


@pytest.mark.parametrize(
    "text", ["1,2,3\n4,5,6\n7,8,10\n", "0,1,2\n4,5,6\n7,8,10\n", "1,2,3\n4.5,5.5,6.5\n7.5,8.5,1.5\n"]
)
def test_a_first_row_that_happens_to_count_is_data(text, read, saved):
    assert len(read(saved(text)).values) == 3


def test_columns_with_no_header_go_by_position(read, saved):
    result = read(saved(CLEAN.partition("\n")[2]), id="1", drop=("3",))
    assert_array_equal(result.values, VALUES[:, [0, 2]])
    assert (result.names, result.ids[0], result.dataset.id_name) == (None, "007", "id")


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("names", [None, list("abc")])
def test_pandas_index_and_default_names(index, names, read, saved):
    import pandas as pd

    frame = pd.DataFrame(VALUES, columns=names, index=[7, 3, 3, 9])
    result = read(saved(frame.to_csv(index=index)))
    assert_array_equal(result.values, VALUES)
    assert result.names == tuple(map(str, frame.columns))


@pytest.mark.parametrize("header", ['"","a","b"', '"a","b"'])
@pytest.mark.parametrize("separator", ", \t")
def test_r_row_names(header, separator, read, saved):
    text = f'{header}\n"5",1.5,2\n"8",3,4\n"2",5,7\n'.replace(",", separator)
    result = read(saved(text))
    assert (result.names, result.values.tolist()) == (("a", "b"), [[1.5, 2], [3, 4], [5, 7]])
    assert read(saved(text), id="1").ids == ["5", "8", "2"]


def test_wavelengths_as_names(read, saved, cloud):
    rows = cloud[:20, :4]
    bare = "400,402,404,406\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    named = "sample," + re.sub(r"\n(?=.)", "\nleaf,", bare)
    assert_array_equal(read(saved(named)).values, rows)
    with command_line(), pytest.raises(InputError, match=r"line 1: .* Pass --header .* or --no-header"):
        read(saved(bare))
    assert read(saved(bare), header=True).names == ("400", "402", "404", "406")
    assert len(read(saved(bare), header=False).values) == 21


def test_row_numbers_are_set_aside_unless_chosen(read, saved):
    path = saved("row,PatientID,x\n" + "".join(f"{at},{at * 37 % 101},{at % 3}\n" for at in range(1, 13)))
    assert read(path).names == ("x",)
    assert read(path, columns=("x", "row")).values[:2].tolist() == [[1, 1], [2, 2]]
    assert read(saved("dose,y\n1,5\n2,7\n3,6\n")).names == ("dose", "y")


def test_dates_are_set_aside(read, saved):
    result = read(saved("a;day;time;b\n1,5;01.02.2024;10:30;2\n2,5;13.02.2024;11:00;7\n"))
    assert (result.names, result.values.tolist()) == (("a", "b"), [[1.5, 2], [2.5, 7]])


def test_a_category_called_mean_is_not_a_total(read, saved):
    assert len(read(saved("kind,x\nmean,1\nmax,5\nmean,3\n")).values) == 3


def test_names_are_matched_loosely_and_mistakes_listed(read):
    assert read(DATA / "usarrests.csv", columns=("rape", " MURDER")).names == ("Rape", "Murder")
    with pytest.raises(InputError, match=r'no column "Arson"\. Its columns are "state", "Murder"'):
        read(DATA / "usarrests.csv", drop=("Arson",))
    with pytest.raises(InputError, match='line 2, column "state": "Alabama" is not a number'):
        read(DATA / "usarrests.csv", columns=("state",))


def test_repeated_names_are_told_apart(read, saved):
    assert read(saved("a,a,a (2)\n1,2,7\n5,4,3\n")).names == ("a", "a (2)", "a (2) (2)")


def test_huge_whole_numbers_keep_their_spread_or_say_so(read, saved):
    base = 1_800_000_000_000_000_000
    assert (read(saved(f"t,k\n{base + 30},1\n{base + 1},5\n")).values[:, 0] - base).tolist() == [30, 1]
    assert 'whole numbers in "t" are rounded' in read(saved(f"t,k\n{base + 30},1.5\n{base + 1},5\n")).notes


def test_standard_input_is_reread_and_small_files_import_little():
    script = """
import sys
from isotrope.files.dataset import open_dataset
data = open_dataset(["-"])
sums = [chunk.values.sum().item() for _ in range(2) for chunk in data.chunks()]
print(sums, {"pyarrow", "pandas"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], input="a,b\n1,2\n4,3\n", capture_output=True, text=True)
    assert done.stdout == "[10.0, 10.0] set()\n", done.stderr


def test_years_as_names(read, saved):
    result = read(saved("country,2019,2020\nA,15,25\nB,31,2\n"))
    assert (result.names, result.values.tolist()) == (("2019", "2020"), [[15, 25], [31, 2]])


def test_a_pandas_series(read, saved):
    assert read(saved(",0\n0,1.5\n1,2.5\n")).values.tolist() == [[1.5], [2.5]]


@pytest.mark.parametrize("separator", ",\t")
def test_spaces_in_names_do_not_separate(separator, read, saved):
    assert read(saved("name,x\nSample 1,2\nSample 2,5\n".replace(",", separator))).values.tolist() == [[2], [5]]


def test_an_unnamed_column_is_analysed(read, saved):
    assert read(saved("a,b,\n1,2,3\n4,5,9\n")).names == ("a", "b", "column 3")


@pytest.mark.parametrize("last", ["SD,3,1", "# 5,3,1", "E,1,2"])
def test_a_last_row_that_only_resembles_a_foot_is_kept(last, read, saved):
    rows = "k,a,b\nA,2,1\nB,-1,3\nC,1,-2\nD,-1,0\n"
    assert len(read(saved(rows + last)).values) == 5
    assert len(read(saved(rows + "Mean,0.25,0.5\nSD,1.5,2.1")).values) == 4


@pytest.mark.parametrize("header", ["gene,0,2,4,8,24", "gene,1,2,3", "gene,0.1,0.5,1,5,10", "gene,90,80,50,20,10"])
@pytest.mark.parametrize("count", [4, 30])
def test_a_first_row_in_order_above_rows_that_are_not_is_not_guessed(header, count, read, saved):
    rows = np.random.default_rng(0).integers(0, 5, (count, header.count(","))) * 23
    path = saved(header + "".join(f"\ng{at}," + ",".join(map(str, row)) for at, row in enumerate(rows)))
    with command_line(), pytest.raises(InputError, match=r"line 1: .* Pass --header .* or --no-header"):
        read(path)
    assert_array_equal(read(path, header=True).values, rows)
    assert len(read(path, header=False).values) == count + 1


@pytest.mark.parametrize(
    ("cells", "line"),
    [(("50%", "0.3", "40%"), 3), (("1.5k", "2k", "400"), 4), (("400", "1.5k", "2k"), 2), (("1 g", "2 kg", "3 g"), 3)],
)
def test_units_that_disagree_are_refused(cells, line, read, saved):
    with pytest.raises(InputError, match=f'line {line}, column "p": "{cells[line - 2]}"'):
        read(saved("p,h\n{},2\n{},3\n{},9\n".format(*cells)))


def test_zero_and_missing_cells_need_no_unit(read, saved):
    assert_array_equal(read(saved("p,h\n50%,2\n0,3\nNA,4\n40%,9\n")).values[:, 0], [50, 0, np.nan, 40])


def test_files_must_agree_in_their_units(read, saved):
    first = saved("w,h\n1 kg,5\n2 kg,7\n", "first.csv")
    assert read([first, saved("h,w\n4,3 kg\n6,8 kg\n")]).values[:, 0].tolist() == [1, 2, 3, 8]
    for unit, named in ((" g", 'the unit "g"'), ("", "no unit")):
        with pytest.raises(InputError, match=f'"w" has the unit "kg" in .*first.csv, and {named} in .*table.csv'):
            read([first, saved(f"h,w\n4,1000{unit}\n6,2000{unit}\n")])


@pytest.mark.parametrize("header", [True, False])
def test_a_lone_column_from_pandas_keeps_its_missing_rows(header, read, saved):
    import pandas as pd

    frame = pd.DataFrame({"a": [np.nan, 1, np.nan, 5, 7, np.nan]})
    result = read(saved(frame.to_csv(index=False, header=header)))
    assert_array_equal(result.values, frame)
    assert not result.notes


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("a,b\n1,2\n,\n5,7\n,\n", r"Skipped 1 empty row inside .*first: line 3"),
        ('a,b\n,\n1,2\n""\n\n5,7\n', r"Skipped 2 empty rows inside .*first: line 2"),
        ("a\n1\n \n5\n\n", r"Skipped 1 empty row inside .*first: line 3"),
        ("a,b\n1,2\n\n5,7\n,\n,\n", "$"),
    ],
)
def test_empty_rows_inside_the_data_are_counted(text, note, read, saved):
    result = read(saved(text))
    assert result.values[:, 0].tolist() == [1, 5]
    assert re.match(note, result.notes)


def test_huge_whole_numbers_are_noted_below_a_gap_and_beside_another_file(read, saved):
    rows = f"{2**60 + 30},1\n{2**60 + 1},5\n"
    assert 'whole numbers in "t" are rounded' in read(saved("t,k\n,3\n" + rows)).notes
    assert '"t" are rounded' in read([saved("t,k\n" + rows), saved("t,k\n7,2.5\n", "more.csv")]).notes


def test_correlations_that_fall_along_the_first_row_are_data(read, saved):
    matrix = 0.5 ** np.abs(np.subtract.outer(range(6), range(6)))
    assert_array_equal(read(saved("\n".join(",".join(map(str, row)) for row in matrix))).values, matrix)


@pytest.mark.parametrize("names", [["900 nm", "910 nm", "920 nm"], ["5mg", "1mg", "9mg"], ["10%", "50%", "90%"]])
def test_numbers_with_a_unit_above_bare_ones_are_names(names, read, saved):
    found = read(saved(",".join(names) + "\n0.5,0.25,1\n2,4.5,3\n"))
    assert (list(found.names), found.values.tolist()) == (names, [[0.5, 0.25, 1], [2, 4.5, 3]])


def test_an_id_that_reads_as_missing_does_not_lose_the_others(read, saved):
    assert read(saved("country,a,b\nZA,1,2\nNA,3,1\nBW,2,5\nZM,7,4\n")).ids == ["ZA", "NA", "BW", "ZM"]
