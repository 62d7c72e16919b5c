"""Turns a file's bytes into text with Unix line ends, however it was saved."""

import codecs

from skybus_shared.spec.report import Report
from skybus_shared.spec.tree import Mark

MAX_FILE_BYTES = 1 << 20


def decode(source: bytes | str, report: Report) -> str:
    data = source
    if isinstance(data, str):
        data = data[: MAX_FILE_BYTES + 1].encode(errors="surrogatepass")
    if len(data) > MAX_FILE_BYTES:
        report.abort(
            Mark(),
            f"the file is larger than {MAX_FILE_BYTES >> 20} MiB",
            "Move long scripts and data to files in the workdir.",
        )
    encoding = "utf-8" if isinstance(source, str) else _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        mark = Mark(data.count(b"\n", 0, error.start) + 1)
        try:
            text = data.decode("cp1252" if encoding == "utf-8" else encoding)
        except UnicodeDecodeError:
            report.abort(mark, f"the file is not valid {encoding.upper()}", "Save it as UTF-8.")
        report.warn(mark, "the file is not UTF-8 and was read as Windows-1252", "Save it as UTF-8.")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")  # Joined files keep their marks.


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # With no mark, the first character tells: it is ASCII in any YAML file.
    return {0: "utf-16-be", 1: "utf-16-le"}.get(data.find(0, 0, 2), "utf-8")
