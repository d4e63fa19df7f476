"""Reads the text of a PDF, page by page."""

import logging
import threading
from typing import IO

import pypdf

from enki_tui.core.errors import ToolError
from enki_tui.core.text import byte_size, counted, one_line, plain
from enki_tui.core.tool import Outcome

# Without a handler, its warnings about a sloppy file would be printed over the app.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def read_pages(file: IO[bytes], label: str, first: int, limit: int | None, room: int, stop: threading.Event) -> Outcome:
    texts: list[str] = []
    try:
        pages = pypdf.PdfReader(file).pages
        total = len(pages)
        for number in range(first, min(first + (limit or total), total + 1)):
            text = plain(pages[number - 1].extract_text()).strip() or "[No text: it may be a scan or a picture.]"
            text = f"[Page {number}]\n{text}\n"
            room -= byte_size(text)
            if texts and (room < 0 or stop.is_set()):
                break
            texts.append(text)
    except pypdf.errors.FileNotDecryptedError:
        raise ToolError(f"{label} is a PDF that needs a password.") from None
    except Exception as error:  # A damaged file can make it raise anything.
        raise ToolError(f"{label} cannot be read as a PDF: {one_line(str(error), 200)}") from None
    if not texts:
        return Outcome(f"[The PDF has only {counted(total, 'page')}; offset counts pages.]")
    after = first + len(texts)
    more = f" Go on with offset={after}, which counts pages." if after <= total else ""
    footer = f"[Pages {first} to {after - 1} of {total}.{more}]"
    return Outcome("".join(texts) + footer, display={"summary": counted(len(texts), "page")})
