//! What `lq enqueue` makes of its input, and what it refuses.

use crate::scratch::Scratch;

#[test]
fn files_are_enqueued_in_order_under_their_names() {
    let lq = Scratch::new();
    lq.ok("mkdir d; printf 1 > d/b.txt; printf 2 > a.txt; printf 3 | lq enqueue q d/b.txt a.txt -");
    let names: Vec<_> = lq.messages("q").into_iter().map(|mut it| it.tags.remove("name")).collect();
    assert_eq!(names, [Some("b.txt".into()), Some("a.txt".into()), None]);
    assert_eq!(lq.bodies("q"), ["1", "2", "3"]);
}

#[test]
fn one_bad_file_enqueues_none() {
    let lq = Scratch::new();
    lq.fails("touch a; lq enqueue q a missing", 1, "cannot read \"missing\"");
    lq.fails("mkdir d; lq enqueue q a d", 1, "Is a directory");
    lq.fails(r#"f=$(printf 'caf\351'); touch "$f"; lq enqueue q a "$f""#, 1, "is not UTF-8");
    assert_eq!(lq.stats("q").ready, 0);
    lq.ok("lq enqueue q caf* --tag name=café");
    assert_eq!(lq.messages("q")[0].tags["name"], "café");
}

#[test]
fn a_body_is_never_altered() {
    let lq = Scratch::new();
    lq.ok(r"printf '\357\273\277a\r\n\n\0\377' > in; lq enqueue q < in; lq dequeue q | cmp - in");
}

#[test]
fn lines_read_the_same_however_they_were_saved() {
    for saved in [
        r"a b\nc\n",
        r"a b\nc",
        r"a b\r\nc\r\n",
        r"a b\rc\r",
        r"\357\273\277a b\r\n\357\273\277c",
        r"\n\na b\n \t\r\nc\n\n",
    ] {
        let lq = Scratch::new();
        lq.ok(&format!("printf '{saved}' | lq enqueue q --lines"));
        assert_eq!(lq.bodies("q"), ["a b", "c"], "{saved}");
    }
}

#[test]
fn lines_in_utf16_are_refused_by_name() {
    let lq = Scratch::new();
    for saved in [r"\377\376a\0\n\0", r"\376\377\0a\0\n", r"a\0\n\0", r"\377\376\055N"] {
        lq.fails(&format!("printf '{saved}' | lq enqueue q --lines"), 1, "UTF-16");
    }
    assert_eq!(lq.stats("q").ready, 0);
}

#[test]
fn input_past_a_limit_is_refused_without_reading_it_all() {
    let lq = Scratch::new();
    let limit = (256 << 20).to_string();
    lq.fails("truncate -s 1T huge; lq enqueue q huge", 1, &limit);
    lq.fails("lq enqueue q < huge", 1, &limit);
    lq.fails("lq enqueue q < /dev/zero", 1, &limit);
    lq.fails("truncate -s 250M big; lq enqueue q big big big big big", 1, "the transaction has");
    assert_eq!(lq.stats("q").ready, 0);
}

#[test]
fn flags_set_every_option() {
    let lq = Scratch::new();
    lq.ok("printf low | lq enqueue q --priority -5 --tag a=b=c --tag empty=
           printf late | lq enqueue q --delay '1 Hour'
           printf once | lq enqueue q --key k
           printf twice | lq enqueue q --key k
           printf stale | lq enqueue q --ttl 0.001");
    crate::support::eventually("the ttl passes", || lq.bodies("q") == ["once", "low", "late"]);
    let low = &lq.messages("q")[1];
    assert_eq!((low.priority, &*low.tags["a"], &*low.tags["empty"]), (-5, "b=c", ""));
}

#[test]
fn mistakes_in_flags_name_their_cause() {
    let lq = Scratch::new();
    lq.fails("lq enqueue q --delay soon", 2, "is not a duration");
    lq.fails("lq enqueue q --tag kind", 2, "KEY=VALUE");
    lq.fails("lq enqueue q --key k a b", 2, "--key names one message");
    lq.fails("lq enqueue q --tag k=$(printf %0256d 0)", 1, "the limit is 255");
    lq.fails("lq enqueue a/b", 1, "not a queue name");
    assert_eq!(lq.ok("lq ls --json"), "[]\n");
}

#[test]
fn a_full_queue_says_try_again_or_is_waited_for() {
    let lq = Scratch::new();
    lq.ok("lq config q max_length=1; printf 1 | lq enqueue q; printf 2 > two");
    lq.fails("lq enqueue q two", 75, "max_length");
    let mut waiter = lq.start("lq enqueue q two --wait forever");
    assert_eq!(lq.ok("lq dequeue q"), "1");
    assert!(waiter.finish().success());
    assert_eq!(lq.bodies("q"), ["2"]);
}
