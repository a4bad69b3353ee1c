//! `include/libqueue.h`: how it is generated, and that it is current and portable.

use std::process::Command;
use std::{env, fs};

use crate::workshop::{C99, WARNINGS, Workshop, read, repository, run};

/// What the pointer types of `src/ffi/abi.rs` are to C. cbindgen would make a typedef of each.
const POINTER_TYPES: [(&str, &str); 5] = [
    ("*const Text", "*const *const c_char"),
    (": Text", ": *const c_char"),
    (": New<", ": NonNull<*mut "),
    (": Out<", ": NonNull<"),
    (": Shared<", ": NonNull<"),
];

/// The overview from `cbindgen.toml`, and then a chapter for each module of `src/ffi`.
fn generate() -> String {
    let mut config = cbindgen::Config::from_file(repository().join("cbindgen.toml")).unwrap();
    let (opening, closing) = (config.header.take().unwrap(), config.trailer.take().unwrap());
    let opening = (opening.replace("@VERSION@", env!("CARGO_PKG_VERSION")))
        .replace("@MAJOR@", env!("CARGO_PKG_VERSION_MAJOR"))
        .replace("@MINOR@", env!("CARGO_PKG_VERSION_MINOR"))
        .replace("@PATCH@", env!("CARGO_PKG_VERSION_PATCH"));
    let modules = read("src/ffi/mod.rs");
    let chapters: String = (modules.lines())
        .filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'))
        .filter(|&module| module != "abi")
        .map(|module| chapter(&read(&format!("src/ffi/{module}.rs")), &config))
        .collect();
    format!("{opening}{chapters}\n{closing}")
}

fn chapter(source: &str, config: &cbindgen::Config) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("chapter.rs");
    fs::write(&path, source.lines().map(as_cbindgen_should_see_it).collect::<String>()).unwrap();
    let mut declarations = Vec::new();
    let builder = cbindgen::Builder::new().with_config(config.clone()).with_src(path);
    builder.generate().unwrap().write(&mut declarations);
    // A chapter's own types would be spelled `struct lq_txn`, and those of the others `lq_txn`.
    let declarations = String::from_utf8(declarations).unwrap().replace("struct lq_", "lq_");
    let declarations = declarations.replace("typedef lq_", "typedef struct lq_");
    let declarations = declarations.replace("typedef struct lq_status (", "typedef lq_status (");

    let introduction = source.lines().map_while(|line| line.strip_prefix("//!"));
    let introduction: String = introduction.map(|line| format!(" *{line}\n")).collect();
    format!("\n/* {:=<97}\n{introduction} */\n\n{}\n", "", declarations.trim())
}

fn as_cbindgen_should_see_it(line: &str) -> String {
    if let Some((name, _)) = line.strip_prefix("pub type ").and_then(|it| it.split_once("= Draft<"))
    {
        return format!("pub struct {name};\n");
    }
    POINTER_TYPES.iter().fold(format!("{line}\n"), |line, (rust, c)| line.replace(rust, c))
}

/// The names of the functions that the header declares, in order of name.
pub fn declared_functions() -> Vec<String> {
    let mut names: Vec<String> = (read("include/libqueue.h").lines())
        .filter(|line| line.starts_with(char::is_lowercase) && !line.starts_with("typedef"))
        .filter_map(|line| Some(line.split_once('(')?.0.rsplit([' ', '*']).next()?.to_owned()))
        .collect();
    names.sort();
    assert!(names.contains(&"lq_open".into()), "cannot read the header's declarations");
    names
}

#[test]
fn header_is_not_stale() {
    let header = generate();
    if env::var_os("LQ_WRITE_HEADER").is_some() {
        fs::write(repository().join("include/libqueue.h"), &header).unwrap();
    }
    assert!(read("include/libqueue.h") == header, "include/libqueue.h is stale; run `make header`");
}

#[test]
fn header_compiles_alone_as_c99_and_as_cpp() {
    for (compiler, language, standard) in [("cc", "c", C99), ("c++", "c++", "-std=c++11")] {
        run(Command::new(compiler)
            .args(["-fsyntax-only", "-x", language, standard])
            .args(WARNINGS)
            .arg(repository().join("include/libqueue.h")));
    }
}

#[test]
fn cpp_program_links_with_the_library() {
    let shop = Workshop::new();
    let source =
        "#include <libqueue.h>\n#include <iostream>\nint main() { std::cout << lq_version(); }";
    let program = shop.build_with("c++", shop.write("version.cpp", source), &shop.shared_library());
    assert_eq!(run(&mut shop.command(program)), env!("CARGO_PKG_VERSION"));
}
