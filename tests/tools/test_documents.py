"""Notebooks and PDFs."""

import io
import json

import PIL.Image
import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def code(name, source, *outputs):
    return {"cell_type": "code", "execution_count": 1, "id": name, "metadata": {}, "outputs": outputs, "source": source}


@pytest.fixture
def notebook(desk):
    picture = {"output_type": "display_data", "data": {"image/png": "QUJD" * 5_000, "text/plain": ["<Figure>"]}}
    error = {"output_type": "error", "traceback": ["\x1b[31mNameError\x1b[0m: z"]}
    cells = [code("a", ['x = "é"\n', "y = 2"], picture), code("b", ["y = 2\n", "z"], error)]
    data = {"cells": cells, "metadata": {"kernel": "python3", "n": 0.25}, "nbformat": 4, "nbformat_minor": 5}
    return desk.write("a.ipynb", json.dumps(data, indent=1, ensure_ascii=False).replace("0.25", "1e-7") + "\n")


def cells_of(notebook):
    return [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(notebook.read_text())["cells"]]


def test_a_notebook_is_read_as_cells(desk, notebook):
    assert desk.use("read_file", path="a.ipynb").text.split("\n")[1:] == [
        *("[Cell 0: code, id a]", 'x = "é"', "y = 2", "[Output of cell 0]", "<Figure>", "[Not shown: image/png]"),
        *("[Cell 1: code, id b]", "y = 2", "z", "[Output of cell 1]", "NameError: z", ""),
    ]


def test_an_edit_finds_its_text_in_the_cells_and_changes_no_other_byte(desk, notebook):
    original = notebook.read_text()
    assert "several cells" in desk.use("edit", path="a.ipynb", old_text="y = 2", new_text="y = 3").text
    assert 'x = "é"' in desk.use("edit", path="a.ipynb", old_text='x = "e"', new_text="").text
    desk.use("edit", path="a.ipynb", old_text='"é"\ny', new_text='"ü"\ny')
    desk.use("edit", path="a.ipynb", cell=1, old_text="y = 2", new_text="y = 3")
    desk.use("edit", path="a.ipynb", old_text="python3", new_text="python4")
    assert notebook.read_text() == original.replace("é", "ü").replace("2\\n", "3\\n").replace("python3", "python4")


def test_cells_are_replaced_inserted_and_deleted(desk, notebook):
    desk.use("NotebookEdit", notebook_path="a.ipynb", cell_id="b", new_source="w = 1")
    desk.use(
        "NotebookEdit",
        notebook_path="a.ipynb",
        cell_id="cell-0",
        new_source="# Hi",
        cell_type="markdown",
        edit_mode="insert",
    )
    desk.use("edit", path="a.ipynb", cell=0, cell_action="delete")
    assert cells_of(notebook) == [("markdown", "# Hi"), ("code", "w = 1")]
    assert json.loads(notebook.read_text())["cells"][0].keys() == {"cell_type", "id", "metadata", "source"}
    assert "no cell '7'" in desk.use("edit", path="a.ipynb", cell=7, new_text="x").text


def test_a_rule_for_claude_codes_notebook_tool_holds(desk, notebook):
    denied = {"deny": ["NotebookEdit"]}
    assert desk.use("edit", denied, path="a.ipynb", cell=0, new_text="x").status == "denied"
    assert desk.use("edit", denied, path="a.txt", old_text="", new_text="x").ok


def test_a_broken_notebook_is_plain_text(desk):
    desk.write("a.ipynb", '<<<<<<< HEAD\n{"cells": []}\n')
    assert desk.use("read_file", path="a.ipynb").text.startswith("<<<<<<< HEAD")
    assert "no valid notebook" in desk.use("edit", path="a.ipynb", cell=0, new_text="x").text
    assert desk.use("edit", path="a.ipynb", old_text="<<<<<<< HEAD\n", new_text="").ok


def pdf(*texts, password=None):
    def dictionary(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer = pypdf.PdfWriter()
    font = dictionary(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in texts:
        page = writer.add_blank_page(200, 200)
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F1=font))
        stream = DecodedStreamObject()
        stream.set_data(f"BT /F1 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "the owner's", algorithm="AES-128")
    writer.write(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("password", [None, ""])
def test_a_pdf_is_read_by_pages(desk, password):
    desk.write("spec", pdf("First", "", "Third", password=password))
    assert desk.use("read_file", path="spec", limit=2).text == (
        "[Page 1]\nFirst\n[Page 2]\n[No text: it may be a scan or a picture.]\n"
        "[Pages 1 to 2 of 3. Go on with offset=3, which counts pages.]"
    )
    assert desk.use("read_file", path="spec", offset=3).text == "[Page 3]\nThird\n[Pages 3 to 3 of 3.]"
    assert "only 3 pages" in desk.use("read_file", path="spec", offset=4).text


def test_a_pdf_that_cannot_be_read_says_why(desk):
    desk.write("locked.pdf", pdf("a", password="secret"))
    desk.write("cut.pdf", pdf("a")[:200])
    assert "needs a password" in desk.use("read_file", path="locked.pdf").text
    assert "cannot be read as a PDF" in desk.use("read_file", path="cut.pdf").text


def test_read_file_shows_an_image_unless_a_rule_denies_images(desk):
    PIL.Image.new("RGB", (4, 2)).save(desk.project / "a.png")
    assert len(desk.use("Read", file_path="a.png").images) == 1
    assert desk.use("Read", {"deny": ["read_image"]}, file_path="a.png").status == "denied"
