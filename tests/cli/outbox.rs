//! `lq dequeue --into`: files that are whole, new, and inside the folder.

use queue::EnqueueOptions;

use crate::scratch::{RENAME_AND_UNLINK, Scratch, crash_at};
use crate::support::eventually;

fn enqueue_named(lq: &Scratch, name: &str) -> String {
    lq.store.enqueue("q", "new", EnqueueOptions::new().tag("name", name)).unwrap().to_string()
}

#[test]
fn a_body_is_named_by_its_tag_or_else_its_id() {
    let lq = Scratch::new();
    lq.ok("printf 1 > a.txt; printf 2 | lq enqueue q a.txt -");
    let id = lq.messages("q")[1].id.to_string();
    lq.ok("lq dequeue q --all --into out/deep");
    assert_eq!(lq.list("out/deep"), [&id, "a.txt"]);
    assert_eq!(lq.read("out/deep/a.txt") + &lq.read(&format!("out/deep/{id}")), "12");
}

#[test]
fn a_name_that_is_taken_gains_the_id() {
    let lq = Scratch::new();
    let long = "n".repeat(255);
    lq.ok(&format!("mkdir -p out/dir; printf old | tee out/a.txt out/{long}"));
    let [a, dir, too_long] = ["a.txt", "dir", &long].map(|name| enqueue_named(&lq, name));
    lq.ok("lq dequeue q --all --into out");
    for name in [format!("a.{a}.txt"), format!("dir.{dir}"), too_long] {
        assert_eq!(lq.read(&format!("out/{name}")), "new", "{name}");
    }
    assert_eq!(lq.read("out/a.txt") + &lq.read(&format!("out/{long}")), "oldold");
}

#[test]
fn no_name_leads_outside_the_folder() {
    let lq = Scratch::new();
    lq.ok("mkdir out; ln -s ../target out/link; ln -s .. out/up");
    let absolute = lq.path("absolute").display().to_string();
    let names = ["../sibling", &absolute, "up/through", "link", "..", ".", "", "a\nb"];
    names.iter().for_each(|name| drop(enqueue_named(&lq, name)));
    lq.ok("lq dequeue q --all --into out");
    assert_eq!(lq.list("."), ["out", "store"]);
    assert_eq!(lq.list("out").len(), names.len() + 2);
    assert_eq!(lq.read("out/.._sibling") + &lq.read("out/a_b"), "newnew");
}

#[test]
fn a_crash_shows_no_half_written_file_and_loses_nothing() {
    for calls in [&[libc::SYS_fsync], RENAME_AND_UNLINK[0]] {
        let lq = Scratch::new();
        enqueue_named(&lq, "a");
        lq.ok("mkdir out");
        let mut doomed = lq.command("exec lq dequeue q --into out");
        assert_eq!(crash_at(&mut doomed, calls).status().unwrap().code(), None);
        assert!(!lq.path("out/a").exists());
        lq.ok("lq dequeue q --into out --wait forever");
        assert_eq!(lq.read("out/a"), "new");
    }
}

#[test]
fn a_file_that_cannot_be_finished_leaves_no_trace() {
    let lq = Scratch::new();
    lq.ok("head -c 20000000 /dev/zero | lq enqueue q");
    // The cap on a file's size is below the body's, and above that of the store's log.
    lq.fails("trap '' XFSZ; ulimit -f 32000; lq dequeue q --into out", 75, "File too large");
    assert_eq!((lq.list("out").len(), lq.attempts("q")), (0, vec![1]));
}

#[test]
fn watch_writes_messages_as_they_come_until_a_signal() {
    let lq = Scratch::new();
    let mut watcher = lq.start("lq dequeue q --into out --watch");
    for name in ["a", "b"] {
        enqueue_named(&lq, name);
        eventually("the file appears", || lq.path("out").join(name).exists());
    }
    watcher.signal(libc::SIGTERM);
    assert!(watcher.finish().success());
    assert_eq!(lq.stats("q"), Default::default());
}
