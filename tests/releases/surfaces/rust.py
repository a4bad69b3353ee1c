"""The crate's items, signatures and trait implementations, from rustdoc's JSON.

A type goes by its own name, never by its module's, so the lines stay as they are when it moves
between private modules, ours or the standard library's.
"""

import json
import os
import re

from commands import output
from servers import ROOT, STAGE

from .rust_syntax import Syntax, tagged

# Of the traits that the compiler implements unasked, the others come and go with its versions.
AUTOMATIC_TRAITS = {"Send", "Sync", "Unpin"}
# No program names these in a bound.
HIDDEN_TRAITS = {"Drop", "StructuralPartialEq", "TrivialClone"}


def documentation():
    # The variable lets the stable rustdoc write JSON. It would make cargo rebuild a shared folder.
    target, env = STAGE.parent / "rustdoc", os.environ | {"RUSTC_BOOTSTRAP": "1"}
    cargo = [os.environ.get("CARGO", "cargo"), "rustdoc", "--locked", "--quiet", "--lib"]
    cargo += ["--no-default-features", "--target-dir", target]
    output(*cargo, "--", "-Zunstable-options", "--output-format=json", cwd=ROOT, env=env)
    return json.loads((target / "doc/queue.json").read_text())


class Crate:
    def __init__(self, documentation):
        self.index = documentation["index"]
        self.syntax = Syntax(documentation["paths"])

    def items(self, ids):
        return [self.index[str(it)] for it in ids if it is not None]

    def lines(self, item, path):
        syntax, (kind, inner) = self.syntax, tagged(item["inner"])
        match kind:
            case "module":
                for child in self.items(inner["items"]):
                    name = child["name"] or child["inner"]["use"]["name"]
                    yield from self.lines(child, f"{path}::{name}".removeprefix("::"))
            case "use":
                assert not inner["is_glob"], "name each item that the crate exports"
                yield from self.lines(*self.items([inner["id"]]), path)
            case "struct" | "enum":
                yield f"{kind} {path}{syntax.generics(inner['generics'])}"
                yield from self.members(item, path)
                for block in self.items(inner["impls"]):
                    yield from self.implementation(block["inner"]["impl"], path)
            case "variant":
                yield f"variant {path}"
                yield from self.members(item, path)
            case "struct_field":
                yield f"field {path}: {syntax.type(inner)}"
            case "function":
                yield syntax.function(path, inner)
            case "constant" | "assoc_const":
                yield f"const {path}: {syntax.type(inner['type'])}"
            case "type_alias" | "assoc_type":
                generics = syntax.generics(inner["generics"])
                yield f"type {path}{generics} = {syntax.type(inner['type'])}"
            case _:
                raise NotImplementedError(f"{path} is a {kind}, which has no line yet")

    def members(self, item, path):
        """The variants of an enum, or the fields of a struct or of a variant."""
        _, inner = tagged(item["inner"])
        match tagged(inner["kind"])[1] if "kind" in inner else inner:
            case {"variants": ids, "has_stripped_variants": is_partly_private}:
                pass
            case {"fields": ids, "has_stripped_fields": is_partly_private}:
                pass
            case tuple_fields:
                ids = tuple_fields or []
                is_partly_private = None in ids
        members = self.items(ids)
        for member in members:
            yield from self.lines(member, f"{path}::{member['name']}")
        # Programs can build or match such a type in full, so one more member would break them.
        if members and not is_partly_private and "non_exhaustive" not in item["attrs"]:
            yield f"{path} has only {', '.join(sorted(it['name'] for it in members))}"

    def implementation(self, block, path):
        members = self.items(block["items"])
        if not block["trait"]:
            for member in members:
                lines = self.lines(member, f"{path}::{member['name']}")
                yield from (re.sub(r"\bSelf\b", path, line) for line in lines)
            return
        trait = self.syntax.path(block["trait"])
        if block["blanket_impl"] or block["is_negative"] or trait in HIDDEN_TRAITS:
            return
        if trait in AUTOMATIC_TRAITS or not block["is_synthetic"]:
            implementer = self.syntax.type(block["for"])
            yield f"impl {trait} for {implementer}"
            for member in members:
                if "assoc_type" in member["inner"]:
                    yield from self.lines(member, f"<{implementer} as {trait}>::{member['name']}")


def rust_names():
    crate = Crate(document := documentation())
    return crate.lines(*crate.items([document["root"]]), "")
