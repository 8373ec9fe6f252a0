"""Read a topology file by NCCL's rules, which are not XML's.

An XML library would give the wrong verdict both ways: NCCL fails on a tab or an `<?xml?>` line,
and accepts a bare `&` or a repeated attribute. The rules are those of NCCL 2.30.
"""

import re
from dataclasses import dataclass, field

MAX_ELEMENTS = 255  # NCCL's limits
MAX_ATTRIBUTES = 16
_MAX_TEXT = 253
MAX_DEPTH = 256  # ours: only elements that NCCL skips can nest deeper

# NCCL skips any other element, with all that is in it.
_CHILDREN = {
    "": {"system"},
    "system": {"cpu"},
    "cpu": {"pci", "nic"},
    "pci": {"pci", "gpu", "nic", "pcilink"},
    "gpu": {"nvlink", "c2c"},
    "nic": {"net"},
}
_BLANK = re.compile(r"[ \r\n]*")
_WORD = re.compile(r"[^= />\r\n]*")
_RESTORE = "Copy the file again from its source."
_TAB = "NCCL does not take a tab as white space", "Replace each tab with a space."
_CUT = "the file ends in the middle of a tag", _RESTORE
_SPACED = "there is a space beside `=`", 'Write attributes as name="value".'
_BROKEN_LINE = "there is a line break inside a tag", "Put each tag on one line."
_DECLARATION = "NCCL cannot read an <?xml?> or <!DOCTYPE> declaration", "Delete it."


@dataclass
class Element:
    name: str
    offset: int
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["Element"] = field(default_factory=list)
    skipped: bool = False
    dropped: list[str] = field(default_factory=list)  # attributes that NCCL loses
    single_quoted: bool = False


class Rejected(Exception):
    """NCCL's initialisation would fail."""

    def __init__(self, offset: int, cause: str, fix: str) -> None:
        self.offset, self.cause, self.fix = offset, cause, fix


class TooDeep(Rejected):
    """We stop here, though NCCL might not."""


def read(text: str) -> Element:
    """The top-level elements, under one with no name. `text` has a character for each byte."""
    scanner = _Scanner(text)
    stack = [top := Element("", 0)]
    kept = 0
    while tag := scanner.next_tag():
        element, kind = tag
        parent = stack[-1]
        if kind == "close" and parent is not top:
            if element.name != parent.name and not parent.skipped:
                cause = f"</{element.name}> stands where </{parent.name}> is due"
                raise Rejected(element.offset, cause, "Close each element, innermost first.")
            stack.pop()
            continue
        # At the top, NCCL takes a stray closing tag for an opening one.
        element.skipped = parent.skipped or element.name not in _CHILDREN.get(parent.name, ())
        parent.children.append(element)
        kept += not element.skipped
        if element.name == "system" and not element.skipped:
            if kind == "close":
                raise Rejected(element.offset, "</system> closes nothing", "Delete it.")
            _check_version(element)
        if kept > MAX_ELEMENTS:
            cause = f"NCCL holds at most {MAX_ELEMENTS} elements (1,023 before 2.21)"
            raise Rejected(element.offset, cause, "Leave out <nvlink> elements: NCCL finds them.")
        if kind != "single":
            stack.append(element)
        if len(stack) > MAX_DEPTH + 1:
            cause = f"elements nest more than {MAX_DEPTH} deep"
            raise TooDeep(element.offset, cause, "Check that this is a topology file.")
    for element in stack[1:]:
        if element.name.startswith(("?", "!")):  # it was taken for an element that never closes
            raise Rejected(element.offset, *_DECLARATION)
    if len(stack) > 1:
        cause = f"the file ends before <{stack[-1].name}> is closed"
        raise Rejected(len(text.rstrip()), cause, f"{_RESTORE} Or add the closing tags.")
    return top


def _check_version(system: Element) -> None:
    version = system.attributes.get("version")
    # What C's strtol reads as 1: "1.0", "01" and "0x1" too.
    one = r"[ \t-\r]*\+?(1(?![0-9])|0+1(?![0-7])|0[xX]0*1(?![0-9a-fA-F]))"
    if version is not None and re.match(one, version):
        return
    if version is None or "version" in system.dropped:
        raise Rejected(system.offset, "<system> has no version", 'Write <system version="1">.')
    hint = " Version 2 is for AMD's RCCL." if version == "2" else ""
    cause = f'the version is "{version}", and NCCL reads only "1"'
    raise Rejected(system.offset, cause, f'Write <system version="1">.{hint}')


class _Scanner:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.tag_start = 0

    def next_tag(self) -> tuple[Element, str] | None:
        """A tag and its kind: open, close or single. None at the end of the file."""
        while True:
            self._take(_BLANK)
            self.tag_start = self.at
            if self.at == len(self.text):
                return None
            if self._character() != "<":
                raise self._reject(*_explain_stray(self.text[self.at - 1 : self.at + 19]))
            name, end = self._word()
            if not name.startswith("!--"):
                break
            if not (name.removeprefix("!--") + end).endswith("-->"):
                self._finish_comment()

        element, kind = Element(name, self.tag_start), "open"
        if not name and end == "/":
            element.name, end = self._word()
            kind = "close"
        else:
            end = self._attributes(element, end)
            if end == "/":
                kind, end = "single", self._word()[1]
        if end in "\r\n":
            raise self._reject(*_BROKEN_LINE)
        if end != ">":
            fix = "Put one space between attributes, and end a tag with > or />."
            raise self._reject(f"NCCL expects > here, not {end!r}", fix)
        return element, kind

    def _finish_comment(self) -> None:
        if (end := self.text.find("-->", self.at)) < 0:
            raise Rejected(self.tag_start, "a comment never ends", "End it with -->.")
        self.at = end + len("-->")

    def _attributes(self, element: Element, end: str) -> str:
        count = 0  # each extra space counts as an attribute
        while end == " ":
            key, end = self._word(takes_value=True)
            value = ""
            if end == "=":
                element.single_quoted |= self.text.startswith("'", self.at)
                value, end = self._value(), self._character()
            elif key:
                element.dropped.append(key)  # as in `busid ="..."`
            count += 1
            if count <= MAX_ATTRIBUTES:
                element.attributes.setdefault(key, value)
            elif key:
                element.dropped.append(key)
        return end

    def _word(self, takes_value: bool = False) -> tuple[str, str]:
        """A name, and the character that ends it."""
        word = self._take(_WORD)
        if len(word) > _MAX_TEXT + self.text.startswith("=", self.at):
            raise self._reject(f"a word is longer than {_MAX_TEXT} bytes", "Shorten it.")
        end = self._character()
        if end == "=" and word.startswith("!--"):
            raise self._reject("a comment's first word holds `=`", "Put a space after <!--.")
        if end == "=" and not takes_value:
            raise self._reject("`=` follows no attribute", "Put a space after the tag's name.")
        return word.partition("\0")[0], end

    def _value(self) -> str:
        quote = self._character()
        if quote == " ":
            raise self._reject(*_SPACED)
        if quote not in "\"'":
            raise self._reject("a value is not in plain quotes", 'Write name="value".')
        start = self.at
        end = self.text.find(quote, start, start + _MAX_TEXT + 1)
        if end < 0 and len(self.text) <= start + _MAX_TEXT:
            raise self._reject("the file ends inside a quoted value", _RESTORE)
        if end < 0:
            cause = f"a value is longer than {_MAX_TEXT} bytes"
            raise self._reject(cause, "Shorten it, or add its closing quote.")
        self.at = end + 1
        return self.text[start:end].partition("\0")[0]

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.at)
        assert found, "both patterns match the empty string"
        self.at = found.end()
        return found[0]

    def _character(self) -> str:
        if self.at == len(self.text):
            raise self._reject(*_CUT)
        self.at += 1
        return self.text[self.at - 1]

    def _reject(self, cause: str, fix: str) -> Rejected:
        """Where a tab or a declaration is behind the symptom, name that."""
        tag = self.text[self.tag_start : self.at]
        if not tag.startswith("<!--"):
            if tag.startswith(("<?", "<!")):
                cause, fix = _DECLARATION
            elif "\t" in tag:
                return Rejected(self.tag_start + tag.index("\t"), *_TAB)
        return Rejected(self.at - 1, cause, fix)


def _explain_stray(text: str) -> tuple[str, str]:
    if text.startswith("\xef\xbb\xbf"):
        return "NCCL cannot read a byte order mark (BOM)", "Save the file as UTF-8 without a BOM."
    if text.startswith(("\xff\xfe", "\xfe\xff")):
        return "the file is UTF-16, with a byte order mark", "Save it as UTF-8 without a BOM."
    if text.startswith(("\xc2\xa0", "\xa0")):
        return "a no-break space stands between tags", "Replace each with a plain space."
    stray = text.split("\n")[0].encode("latin-1").decode("utf-8", "replace")
    return f"text stands outside any tag: {stray!r}", "Delete it, or put it in <!-- -->."
