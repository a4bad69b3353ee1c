"""The public names, one line each. `make names` appends the new ones to the lists in `names/`.

A line that is on a list is a promise, and is never removed or changed.
"""

from pathlib import Path

from surfaces import c, flags, interpreters, outputs, python, rust, tree, web

HERE = Path(__file__).parent

SURFACES = {
    "c": c.c_names,
    "python": python.python_names,
    "pickled": python.pickled_names,
    "rust": rust.rust_names,
    "lua": interpreters.lua_names,
    "tcl": interpreters.tcl_names,
    "runner": flags.runner_flags,
    "lq": flags.lq_flags,
    "json": outputs.json_keys,
    "export": outputs.export_keys,
    "metrics": outputs.metric_names,
    "settings": outputs.setting_names,
    "tree": tree.tree_paths,
    "web": web.api_shapes,
}


def list_of(surface):
    return HERE / "names" / f"{surface}.txt"


if __name__ == "__main__":
    for surface, names in SURFACES.items():
        with list_of(surface).open("a") as file:
            new = set(names()) - set(list_of(surface).read_text().splitlines())
            file.writelines(f"{name}\n" for name in sorted(new))
