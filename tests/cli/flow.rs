//! Flow control from the shell.

use serde_json::json;

use crate::scratch::Scratch;

#[test]
fn one_message_is_found_shown_and_removed_by_its_id() {
    let sh = Scratch::new();
    let ids = sh.ok("seq 3 | lq enqueue jobs --lines --print-id --group 'a b'");
    let ids: Vec<&str> = ids.lines().collect();
    assert_eq!(sh.json(&format!("lq peek jobs --id {} --json", ids[2]))[0]["group"], "a b");
    sh.ok(&format!("lq purge jobs --yes --id {}; lq move jobs other --id {}", ids[1], ids[2]));
    assert_eq!((sh.bodies("jobs"), sh.bodies("other")), (vec!["1".into()], vec!["3".into()]));
    for command in ["peek jobs", "dequeue jobs", "purge jobs --yes", "move jobs other"] {
        sh.fails(&format!("lq {command} --id {}", ids[1]), 1, "there is no message");
        sh.fails(&format!("lq {command} --id 7"), 2, "not a UUID");
    }
    assert_eq!(sh.ok(&format!("lq dequeue jobs --id {}", ids[0])), "1");
}

#[test]
fn a_duplicate_has_no_id_to_print() {
    let sh = Scratch::new();
    assert_eq!(sh.ok("echo a | lq enqueue jobs --key k --print-id").len(), 37);
    sh.fails("echo b | lq enqueue jobs --key k --print-id", 0, "duplicate");
    sh.ok("printf c | lq enqueue jobs --key k --replace");
    assert_eq!(sh.bodies("jobs"), ["c"]);
}

#[test]
fn bad_options_are_named_and_change_nothing() {
    let sh = Scratch::new();
    sh.fails("echo | lq enqueue jobs --at 2030-01-31T09:00", 2, "has no zone");
    sh.fails("echo | lq enqueue jobs --group ''", 1, "cannot be empty");
    sh.fails("echo | lq enqueue jobs --replace", 2, "--key");
    sh.fails("lq config jobs max_claimed=2 rate=5/", 2, "length of time");
    assert!(sh.store.queues().unwrap().is_empty());
    sh.ok("echo | lq enqueue jobs --at '2130-01-31 09:00+01:00'");
    assert_eq!(sh.json("lq peek jobs --json")[0]["due_at"], "2130-01-31T08:00:00.000000Z");
}

#[test]
fn a_worker_prefers_its_first_queue_and_knows_each_jobs_group() {
    let sh = Scratch::new();
    sh.ok("echo | lq enqueue low; echo | lq enqueue high --group ann");
    let report = r#"sh -c 'echo "$LQ_QUEUE ${LQ_GROUP-none}"'"#;
    assert_eq!(
        sh.ok(&format!("LQ_GROUP=outer lq work high low --until-empty -- {report}")),
        "high ann\nlow none\n"
    );
    let _worker = sh.start(&format!("lq work high low -- {report} >out"));
    sh.ok("echo | lq enqueue low --delay 50ms");
    sh.await_text("out", "low");
}

#[test]
fn a_failed_job_keeps_more_of_its_stderr_than_its_tag_can() {
    let sh = Scratch::new();
    sh.ok("echo | lq enqueue jobs; lq config jobs max_attempts=2 backoff=0");
    sh.ok(r"lq work jobs --until-empty -- sh -c 'seq 500 >&2; printf \\033[2J >&2; exit 3'");
    let letter = &sh.messages("jobs.dead")[0];
    assert!(letter.tags["lq.reason"].ends_with("499\n500\n\x1b[2J"), "{:?}", letter.tags);
    let shown = sh.ok(&format!("lq peek jobs.dead --id {}", letter.id));
    assert_eq!(shown.matches("    stderr:\n    1\n    2\n").count(), 2, "{shown}");
    assert!(!shown.contains('\x1b'));
    let metrics = sh.ok("lq stats jobs --prometheus");
    assert!(
        metrics.contains("# TYPE lq_failed_total counter\nlq_failed_total{queue=\"jobs\"} 2\n")
    );
}

#[test]
fn config_shows_what_workers_use_and_takes_it_back_unchanged() {
    let sh = Scratch::new();
    sh.ok("lq config jobs lease=1m; lq config jobs.dead paused=no; lq config set max_attempts=20 backoff=0 copy_to=none,");
    let shown = sh.ok("lq config jobs");
    assert!(
        shown.starts_with("max_attempts=default:20,workers:5\nbackoff=default:0s,workers:1s\n")
    );
    let before = sh.ok("lq export");
    sh.ok("for queue in jobs jobs.dead set; do lq config $queue $(lq config $queue); done");
    assert_eq!(sh.ok("lq export"), before);
    let of = |queue: &str| {
        let all = sh.json(&format!("lq config {queue} --json"));
        json!([
            all["max_attempts"],
            all["worker_max_attempts"],
            all["worker_backoff_seconds"],
            all["copy_to"]
        ])
    };
    assert_eq!((of("jobs"), of("set")), (json!([20, 5, 1.0, []]), json!([20, 20, 0.0, ["none"]])));
}

#[test]
fn an_export_carries_groups_keys_failures_totals_and_settings() {
    let sh = Scratch::new();
    sh.ok("lq config jobs rate=9/h copy_to=audit group_limit=2 overflow=drop_oldest
           seq 4 | lq enqueue jobs --lines --group g
           printf old | lq enqueue jobs --key é
           lq rollback $(lq dequeue jobs --hold /dev/null) --delay 1h
           lq check; lq export >first; lq --store copy import first; lq --store copy check
           lq --store copy export | sed 1d | sort >second; sed 1d first | sort | cmp - second");
    assert_eq!(
        sh.ok("lq --store copy stats --json | cut -c-90"),
        sh.ok("lq stats --json | cut -c-90")
    );
    sh.ok("printf new | lq --store copy enqueue jobs --key é --replace");
    let messages = sh.json("lq --store copy peek jobs --json");
    let bodies: Vec<_> = messages.as_array().unwrap().iter().map(|it| it["body"].clone()).collect();
    assert_eq!(bodies, ["new", "1", "2", "3", "4"]);
    assert_eq!(messages[1]["failures"][0]["cause"], "rolled back");
    assert_eq!(sh.json("lq --store copy stats jobs --json")[0]["enqueued"], 6);
}

#[test]
fn a_replace_removes_only_the_copies_from_its_own_queue() {
    let sh = Scratch::new();
    sh.ok("lq config users copy_to=audit; lq config orders copy_to=audit
           echo user | lq enqueue users --key 7; echo direct | lq enqueue audit --key 7
           for it in draft final; do echo $it | lq enqueue orders --key 7 --replace; done
           echo again | lq enqueue audit --key 7 --replace");
    assert_eq!(sh.ok("lq dequeue audit --all"), "user\nagain\nfinal\n");
}

#[test]
fn a_groups_dead_letters_come_back_in_order_whatever_their_priority() {
    let sh = Scratch::new();
    sh.ok("for n in 1 2 3; do echo $n | lq enqueue jobs --group ann --priority $n; done
           lq work jobs --until-empty -- sh -c 'exit 65'; lq check; lq move jobs.dead jobs");
    assert_eq!(sh.json("lq peek jobs --json")[2]["priority"], 3);
    assert_eq!(sh.ok("lq dequeue jobs --all"), "1\n2\n3\n");
}
