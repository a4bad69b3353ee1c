//! What `lq dequeue` takes, and that it consumes nothing that it failed to write.

use std::io;
use std::process::Stdio;

use crate::scratch::Scratch;
use crate::support::{Running, eventually};

#[test]
fn an_empty_queue_exits_with_3_and_says_nothing() {
    let lq = Scratch::new();
    for flags in ["", "--all", "--wait 10ms", "--hold job"] {
        assert_eq!(lq.run(&format!("lq dequeue q {flags}")), (Some(3), "".into(), "".into()));
    }
    assert!(!lq.path("job").exists());
}

#[test]
fn a_failed_write_gives_the_message_back_uncounted() {
    let lq = Scratch::new();
    lq.ok("seq 3 | lq enqueue q --lines");
    lq.fails("lq dequeue q > /dev/full", 75, "No space left");
    lq.fails("lq dequeue q --all > /dev/full", 75, "No space left");
    lq.fails("lq dequeue q --hold /dev/full", 75, "No space left");
    lq.fails("lq dequeue q --hold missing/job", 1, "missing/job");
    lq.fails("lq dequeue q --hold job > /dev/full", 75, "cannot print the receipt");
    let (_, closed) = io::pipe().unwrap();
    let status = lq.command("lq dequeue q").stdout(closed).stderr(Stdio::null()).status().unwrap();
    assert_eq!(status.code(), Some(1));
    assert_eq!(lq.attempts("q"), [1, 1, 1]);
}

#[test]
fn a_body_cut_short_by_a_kill_is_not_consumed() {
    let lq = Scratch::new();
    lq.ok("head -c 1000000 /dev/zero | lq enqueue q");
    let stuck = Running::start(lq.command("exec lq dequeue q").stdout(Stdio::piped()));
    eventually("it claims", || lq.stats("q").claimed == 1);
    drop(stuck);
    eventually("the message is back", || lq.stats("q").ready == 1);
}

#[test]
fn all_drains_in_order_over_many_commits() {
    let lq = Scratch::new();
    lq.ok("seq 1000 > in; lq enqueue q --lines < in; lq dequeue q --all --lines | cmp - in");
    assert_eq!(lq.stats("q"), Default::default());
}

#[test]
fn conditions_on_tags_must_all_hold() {
    let lq = Scratch::new();
    lq.ok("printf 1 | lq enqueue q --tag kind=a --tag path=/y
           printf 2 | lq enqueue q --tag kind=b --tag path=/x/1
           printf 3 | lq enqueue q --tag kind=a --tag path=/x/2");
    assert_eq!(lq.ok("lq dequeue q --all --match kind=a --prefix path=/x"), "3");
}

#[test]
fn at_least_takes_all_or_nothing_and_can_wait() {
    let lq = Scratch::new();
    lq.fails("seq 2 | lq enqueue q --lines; lq dequeue q --at-least 3", 3, "");
    let mut barrier = lq.start("lq dequeue q --at-least 3 --limit 4 --wait forever > got");
    lq.ok("seq 3 5 | lq enqueue q --lines");
    assert!(barrier.finish().success());
    assert_eq!((lq.read("got"), lq.bodies("q")), ("1234".into(), vec!["5".into()]));
}

#[test]
fn a_join_takes_only_whole_sets() {
    let lq = Scratch::new();
    lq.ok("printf o1 | lq enqueue orders --tag n=1; printf o2 | lq enqueue orders --tag n=2
           printf p2 | lq enqueue payments --tag n=2");
    assert_eq!(lq.ok("lq dequeue orders payments --join n --all --lines"), "o2\np2\n");
    assert_eq!(lq.bodies("orders"), ["o1"]);
    assert_eq!(lq.ok("lq dequeue payments orders"), "o1");
}

#[test]
fn json_carries_any_body_exactly() {
    let lq = Scratch::new();
    lq.ok(r#"printf 'é"\n\302\233' | lq enqueue q; printf '\377\0' | lq enqueue q"#);
    let text = lq.ok("lq dequeue q --json");
    assert!(text.ends_with("\"body\": \"é\\\"\\n\\u009b\"}\n"), "{text}");
    let binary = lq.json("lq dequeue q --json");
    assert_eq!((binary.get("body"), binary["body_base64"].as_str()), (None, Some("/wA=")));
}
