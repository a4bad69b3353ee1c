//! Runs the C test programs in `programs/`.

use std::fs;

use crate::header::declared_functions;
use crate::workshop::{STAGE, Workshop, repository, run};

pub fn source(name: &str) -> String {
    format!("tests/c_library/programs/{name}.c")
}

fn passes(name: &str) {
    let shop = Workshop::new();
    run(&mut shop.command(shop.build(source(name))));
}

fn passes_under_valgrind(name: &str) {
    let shop = Workshop::new();
    run(&mut shop.under_valgrind(shop.build(source(name))));
}

#[test]
fn calls_do_what_the_header_says() {
    passes_under_valgrind("calls");
}

#[test]
fn workflows_do_what_the_header_says() {
    passes_under_valgrind("workflows");
}

#[test]
fn jobs_do_what_the_header_says() {
    passes_under_valgrind("jobs");
}

#[test]
fn bad_arguments_are_named_and_change_nothing() {
    passes_under_valgrind("misuse");
}

#[test]
fn handles_are_freed_in_any_order() {
    passes_under_valgrind("lifetimes");
}

#[test]
fn forked_child_uses_the_store_and_has_no_say_in_the_parents_claims() {
    passes("fork");
}

#[test]
fn signal_handler_can_interrupt() {
    passes("interrupt");
}

#[test]
fn two_copies_of_the_library_share_a_store_in_one_process() {
    let shop = Workshop::new();
    let program = shop.build_with("cc", source("two_copies"), &shop.static_library());
    run(shop.command(program).arg(STAGE.join("lib/libqueue.so.0")));
}

#[test]
fn sync_option_decides_whether_commits_wait_for_the_disk() {
    let shop = Workshop::new();
    let program = shop.build(source("sync"));
    let syncs = |setting| {
        let mut strace = shop.command("strace");
        run(strace.args(["-o", "trace", "-e", "fsync,fdatasync"]).arg(&program).arg(setting));
        fs::read_to_string(shop.path("trace")).unwrap().matches("sync(").count()
    };
    assert!(syncs("on") >= 100);
    assert!(syncs("off") < 10);
}

#[test]
fn every_function_is_used_by_a_c_program_that_the_tests_run() {
    let folders = ["tests/c_library/programs", "ffi-examples/c"];
    let files = folders.iter().flat_map(|it| repository().join(it).read_dir().unwrap());
    let code: String = files.map(|it| fs::read_to_string(it.unwrap().path()).unwrap()).collect();
    let words: Vec<&str> = code.split(|it: char| !it.is_alphanumeric() && it != '_').collect();
    let mut unused = declared_functions();
    unused.retain(|function| !words.contains(&function.as_str()));
    assert!(unused.is_empty(), "no test calls {unused:?}");
}
