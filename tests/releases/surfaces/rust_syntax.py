"""Spells the types and signatures in rustdoc's JSON as Rust does, or raises if it cannot."""


def tagged(value):
    """The name and the contents of an enum's variant, as serde writes one."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def angled(words):
    return f"<{', '.join(words)}>" if words else ""


class Syntax:
    def __init__(self, paths):
        self.paths = paths

    def path(self, path):
        # The definition's name, since the source may use another.
        name = self.paths[str(path["id"])]["path"][-1]
        match path["args"]:
            case None:
                return name
            case {"angle_bracketed": {"args": arguments, "constraints": constraints}}:
                words = [it.get("lifetime") or self.type(it["type"]) for it in arguments]
                for it in constraints:
                    words.append(f"{it['name']} = {self.type(it['binding']['equality']['type'])}")
                return name + angled(words)
            case {"parenthesized": {"inputs": inputs, "output": result}}:
                return f"{name}({', '.join(map(self.type, inputs))}){self.result(result)}"
        raise NotImplementedError(path)

    def type(self, type_):
        match tagged(type_):
            case (("primitive" | "generic"), name):
                return name
            case "resolved_path", path:
                return self.path(path)
            case "borrowed_ref", {"lifetime": lifetime, "is_mutable": is_mutable, "type": target}:
                lifetime = f"{lifetime} " if lifetime else ""
                return f"&{lifetime}{'mut ' * is_mutable}{self.type(target)}"
            case "slice", item:
                return f"[{self.type(item)}]"
            case "array", {"type": item, "len": length}:
                return f"[{self.type(item)}; {length}]"
            case "tuple", items:
                return f"({', '.join(map(self.type, items))})"
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", {"traits": traits}:
                return f"dyn {' + '.join(self.path(it['trait']) for it in traits)}"
        raise NotImplementedError(type_)

    def bounds(self, bounds):
        promises = (it for it in bounds if "use" not in it)
        words = (it.get("outlives") or self.path(it["trait_bound"]["trait"]) for it in promises)
        return " + ".join(words)

    def generics(self, generics):
        words = []
        for parameter in generics["params"]:
            _, details = tagged(parameter["kind"])
            # An argument of the form `impl Trait` is listed here too.
            if not details.get("is_synthetic"):
                bounds = f": {self.bounds(details['bounds'])}" if details.get("bounds") else ""
                default = f" = {self.type(details['default'])}" if details.get("default") else ""
                words.append(parameter["name"] + bounds + default)
        for predicate in generics["where_predicates"]:
            it = predicate["bound_predicate"]
            words.append(f"where {self.type(it['type'])}: {self.bounds(it['bounds'])}")
        return angled(words)

    def result(self, type_):
        return f" -> {self.type(type_)}" if type_ else ""

    def function(self, path, function):
        """The names of its parameters are left out, since no caller depends on them."""
        header, signature = function["header"], function["sig"]
        qualifiers = "".join(f"{it} " for it in ["const", "async", "unsafe"] if header[f"is_{it}"])
        inputs = ", ".join(
            self.type(type_).replace("Self", "self") if name == "self" else self.type(type_)
            for name, type_ in signature["inputs"]
        )
        generics = self.generics(function["generics"])
        return f"{qualifiers}fn {path}{generics}({inputs}){self.result(signature['output'])}"
