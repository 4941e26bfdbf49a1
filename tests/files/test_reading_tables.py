import gzip
import io
import os

import numpy as np
import pandas as pd
import pytest

import hmstudy as hm
from hmstudy.files import reading, text
from hmstudy.files.reading import read_table, stream_table
from hmstudy.files.writing import write_csv

NAMES = ["a", "k", "y"]
CLEAN = "a,k,y\n0.5,1e-05,1234.5\n-0.25,0.002,NA\n1,0.125,-3.5\n"
VALUES = [[0.5, 1e-5, 1234.5], [-0.25, 0.002, np.nan], [1, 0.125, -3.5]]
FRAME = pd.DataFrame(VALUES, columns=NAMES)
SPACED = CLEAN.replace(",", " ")
SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": ("Résumé, 5 °C\n" + CLEAN).encode("cp1252"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas between tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "decimal commas between spaces": SPACED.replace(".", ","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "a mark for each column": "a;k;y\n0,5;1e-05;1234,5\n-0,25;0.002;NA\n1,000;0.125;-3,500\n",
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "spaces": SPACED,
    "aligned": FRAME.to_string(index=False),
    "aligned with row names": FRAME.to_string(),
    "aligned with headed row names": FRAME.rename_axis("id").to_string(),
    "aligned with a blank cell": FRAME.to_string(index=False, na_rep=""),
    "aligned with spaces in text": FRAME.assign(note=["ran well", "no", "a b c"]).to_string(index=False),
    "aligned by tabs": "a\t\tk\ty\n0.5\t1e-05\t1234.5\n-0.25\t0.002\tNA\n1\t\t0.125\t-3.5\n",
    "aligned with commas": CLEAN.replace(",", "  ,   "),
    "R's write.table": '"a" "k" "y"\n"1" 0.5 1e-05 1234.5\n"2" -0.25 0.002 NA\n"3" 1 0.125 -3.5\n',
    "row names, no heading": "a,k,y\nr1,0.5,1e-05,1234.5\nr2,-0.25,0.002,\nr3,1,0.125,-3.5\n",
    "row names": FRAME.to_csv(),
    "row names between tabs": FRAME.to_csv(sep="\t"),
    "NumPy's savetxt": "# " + SPACED,
    "a word before the names": "# Version 1.0\n# Parameter " + SPACED,
    "rising row names": "a,k,y\n1,0.5,1e-05,1234.5\n2,-0.25,0.002,\n5,1,0.125,-3.5\n",
    "a word such as mean among a column's values": FRAME.assign(scheme=["max", "mean", "mean"])
    .replace("max", "x")
    .to_csv(),
    "title": "Runs of a k y\nmade,2024\n\n" + CLEAN,
    "comments": CLEAN.replace("-0.25", "# restarted, twice\n-0.25") + "#end\n",
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "Fortran": CLEAN.replace("1e-05", "1.0D-5").replace("1234.5", "0.12345d+04").replace("0.002", "0.2-002"),
    "order, case, spaces": FRAME[NAMES[::-1]].rename(columns=lambda name: f" {name.upper()} ").to_csv(index=False),
    "separator after rows": CLEAN.replace("\n", ",\n").replace("y,", "y"),
    "separator after header": CLEAN.replace("y", "y,"),
    "text over lines": FRAME.assign(note=['two\nlines, "quoted"', "", '5" pipe']).to_csv(index=False),
    "text that ends in a line break": FRAME.assign(note="done\n").to_csv(index=False),
    "no last line end": CLEAN.strip(),
    "inch mark": CLEAN.replace("\n", ",x\n").replace("NA,x", 'NA,5" pipe'),
    "typographic minus": CLEAN.replace("-0.25", "−0.25"),
    "files joined": CLEAN.replace("1,0.125", "a,k,y\n1,0.125"),
    "files joined, each with its byte-order mark": "\ufeff" + CLEAN.replace("1,0.125", "\ufeffa,k,y\n1,0.125"),
    "UTF-16 with no byte-order mark": CLEAN.encode("utf-16-le"),
    "names in single quotes": CLEAN.replace("a,k,y", "'a','k','y'"),
    "Markdown": "```\n|a|k|y|\n|---|---|---|\n|0.5|1e-5|1234.5|\n|-0.25|0.002||\n|1|0.125|-3.5|\n```\n",
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="runs.dat"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("form", SAME)
def test_the_same_runs_saved_another_way_read_the_same(saved, form):
    np.testing.assert_array_equal(read_table(saved(SAME[form]), NAMES)[NAMES], VALUES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.002", "about 2"), r"runs.dat: column 'k', row 3: 'about 2' is not a number"),
        ("Title\n\n" + CLEAN.replace("-3.5", "#DIV/0!"), r"column 'y', row 6: '#DIV/0!'"),
        (CLEAN.replace("y\n", "y\nm,s,kg\n"), r"row 2: 'm' is not a number.*units"),
        (CLEAN.replace("y", "yy"), r"no column 'y' \(is 'yy' meant.*'a', 'k', 'yy'"),
        ("a,k,y,y\n1,2,3,4\n", "2 columns match 'y'"),
        (CLEAN + "1,2\n", "row 5 has 2 cells but the header has 3"),
        (SPACED.replace(" NA", ""), "row 3 has 2 cells.*NA"),
        ("a,k,y\n0.5,2,3,5\n0.25,2,4,5\n", "row 2 has 4 cells.*quotes"),
        ("a\tk\ty\n1\t2\t1,234\n", r"column 'y', row 2: in '1,234'.*decimals or thousands"),
        ("a;k;y\n0,5;2;1.234\n", r"column 'y', row 2: in '1.234'"),
        ("id,a,k,y\nr1,1,2,3\nTotal,1,2,3\n", "row 3 is labelled 'Total'"),
        ("id,a,k,y\nr1,1,2,3\nr2,1,2,3\nmean,1,2,3\nsd,0,0,0\n", "row 4 is labelled 'mean'"),
        ("a,k,y,id\n1,2,3,r1\n0,0,0,Std. Dev.\n", "row 3 is labelled 'Std. Dev.'"),
        ("a,k,y\n1e-05,2,3,5\n2e-05,2,4,5\n", "row 2 has 4 cells.*heading"),
        ("a,k,y\n3,2,3,5\n7,2,4,5\n", "row 2 has 4 cells.*heading"),
        ("a,k,y\n1,2,3,5\n3,2,4,5\n2,2,4,5\n", "row 2 has 4 cells.*heading"),
        ('a,k,y\n"0.5","2","3","5"\n"0.25","2","4","5"\n', "row 2 has 4 cells"),
        ("# run a k y\n1 2 3\n", "row 2 has 3 cells"),
        ('a,k,y,note\n1,2,3,"open\n4,5,6,x\n', "row 2 opens a double quote"),
        ("a,k,y\n", "no rows under the header"),
        ("", "empty"),
        (b"PAR1 cut short", "runs.dat: "),
        (b"PK\x03\x04 cut short", "runs.dat: "),
        (gzip.compress(CLEAN.encode(), mtime=0), "not text.*compressed"),
        (bytes(range(1, 256)), "no column 'a'"),
    ],
)
def test_what_cannot_be_read_one_way_is_refused_by_its_cause(saved, content, message):
    with pytest.raises(hm.InputError, match=message):
        read_table(saved(content), NAMES)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("separator", [",", " "])
def test_names_may_hold_spaces_and_symbols(saved, encoding, separator):
    content = f"p (µatm){separator}température\n1{separator}2\n".encode(encoding)
    assert read_table(saved(content), ["température", "p (µatm)"]).to_dict("records") == [
        {"p (µatm)": 1, "température": 2}
    ]


def test_spaces_in_a_name_count_as_they_look(saved):
    assert list(read_table(saved("sea\xa0 level,b\n1,2\n"), "sea level")["sea level"]) == [1]


@pytest.mark.parametrize("content", [CLEAN.encode(), FRAME.to_parquet()], ids=["text", "Parquet"])
def test_a_pipe_is_read_as_a_file_is(content):
    reader, writer = os.pipe()
    os.write(writer, content)
    os.close(writer)
    np.testing.assert_array_equal(read_table(f"/dev/fd/{reader}", NAMES), VALUES)
    os.close(reader)


def test_names_that_differ_in_case_alone_keep_their_own_columns(saved):
    assert read_table(saved("R,r\n1,2\n"), ["r", "R"]).to_dict("records") == [{"R": 1, "r": 2}]
    with pytest.raises(hm.InputError, match="no column 'r'"):
        read_table(saved("R,x\n1,2\n"), ["r", "R"])


def test_words_are_numbers_only_for_a_switch(saved):
    path = saved("ice\nTRUE\noff\n1\n")
    assert list(read_table(path, ["ice"], switches=["ice"])["ice"]) == [1, 0, 1]
    with pytest.raises(hm.InputError, match="'TRUE' is not a number"):
        read_table(path, ["ice"])


def test_parquet_and_xlsx_are_known_by_their_bytes(tmp_path):
    FRAME.assign(note="x").rename(columns=str.upper).to_parquet(tmp_path / "one.csv")
    with pd.ExcelWriter(tmp_path / "two.xlsx") as book:
        pd.DataFrame({"notes": ["a"]}).to_excel(book, sheet_name="Read me")
        FRAME.to_excel(book, sheet_name="Runs", startrow=2, startcol=1)
    for name in ("one.csv", "two.xlsx"):
        np.testing.assert_array_equal(read_table(tmp_path / name, NAMES), VALUES)
    assert list(read_table(tmp_path / "two.xlsx", NAMES).index) == [4, 5, 6]


def test_two_sheets_of_runs_are_not_chosen_between(tmp_path):
    with pd.ExcelWriter(tmp_path / "runs.xlsx") as book:
        FRAME.to_excel(book, sheet_name="wave 1")
        FRAME.to_excel(book, sheet_name="wave 2")
    with pytest.raises(hm.InputError, match="'wave 1', 'wave 2'"):
        read_table(tmp_path / "runs.xlsx", NAMES)


def test_blocks_join_up_to_the_file_with_other_columns_as_they_were(saved, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CELLS", 14)
    table = pd.DataFrame({"id": [f"00{i}\nx" for i in range(40)], "a": np.random.default_rng(0).normal(size=40)})
    blocks = list(stream_table(saved(table.to_csv(index=False)), ["a"]))
    assert len(blocks) > 5
    assert pd.concat(blocks).to_dict("list") == table.to_dict("list")


def test_limits_are_named(saved, monkeypatch):
    with pytest.raises(hm.InputError, match="limit of 2 rows"):
        read_table(saved(CLEAN), NAMES, max_rows=2)
    with saved(CLEAN).open("ab") as file:
        file.truncate(reading.MAX_BYTES + 10**6)
    with pytest.raises(hm.InputError, match="2,001 MB is past the limit of 2,000 MB"):
        read_table(file.name, NAMES)


def test_written_numbers_come_back_exactly_and_text_is_never_a_formula(saved):
    rng = np.random.default_rng(1)
    numbers = rng.normal(size=6) * 10.0 ** rng.integers(-200, 200, 6)
    table = pd.DataFrame({"=x": numbers, "note": ["=1+1", "@a", " +b", "-2.5", "-2+3", 'a,"b"']})
    write_csv(table, file := io.BytesIO())
    as_seen = pd.read_csv(io.BytesIO(file.getvalue()))
    assert list(as_seen) == ["'=x", "note"]
    assert list(as_seen["note"]) == ["'=1+1", "'@a", "' +b", "-2.5", "'-2+3", 'a,"b"']
    np.testing.assert_array_equal(read_table(saved(file.getvalue()), ["=x"])["=x"], numbers)
