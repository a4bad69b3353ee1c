//! `lq check`, `backup`, `compact`, `export` and `import`. `tests/disasters` has them under fire.

use std::fs;
use std::time::Duration;

use queue::{DequeueOptions, EnqueueOptions};

use crate::scratch::Scratch;

const HEAD: &str = r#"{"libqueue": {"format": 1}}"#;
const END: &str = r#"{"end": {}}"#;

fn furnished() -> Scratch {
    let lq = Scratch::new();
    lq.ok(r"lq config jobs max_attempts=3 backoff=1.5s max_length=100
        echo plain | lq enqueue jobs --tag café=thé --key once
        printf '\377\0' | lq enqueue jobs --priority -4 --ttl 1d
        echo later | lq enqueue jobs --delay 1h
        lq config idle paused=yes
        lq table put prices tea 3
        lq runs start flow --id r1");
    lq
}

/// Big enough to have gone to `data.mdb`. The body of the 100th message is damaged there.
fn damaged() -> Scratch {
    let lq = Scratch::new();
    lq.ok("seq -f 'body %012000.0f end' 200 | lq enqueue jobs --lines --store bad");
    let mut bytes = fs::read(lq.path("bad/data.mdb")).unwrap();
    let at = bytes.windows(9).position(|it| it == b"00100 end").unwrap();
    bytes[at] ^= 1;
    fs::write(lq.path("bad/data.mdb"), bytes).unwrap();
    lq
}

#[test]
fn an_import_and_a_backup_hold_all_that_the_store_did() {
    let lq = furnished();
    let export = lq.ok("lq export | tee all.jsonl | sed 1d");
    lq.ok("lq import all.jsonl --store imported; lq backup backup");
    for copy in ["imported", "backup"] {
        assert_eq!(lq.ok(&format!("lq export --store {copy} | sed 1d")), export);
        for view in
            ["check", "peek jobs --json", "config jobs", "table scan prices", "runs list --json"]
        {
            assert_eq!(lq.ok(&format!("lq {view} --store {copy}")), lq.ok(&format!("lq {view}")));
        }
        let after_a_duplicate = lq.ok(&format!(
            "export LQ_STORE={copy}; echo again | lq enqueue jobs --key once >&2
            lq dequeue jobs --all"
        ));
        assert_eq!(after_a_duplicate, "plain\n\u{fffd}\0");
    }
}

#[test]
fn a_claimed_message_is_ready_in_a_copy_and_stays_claimed_in_the_store() {
    let lq = Scratch::new();
    lq.store.enqueue("jobs", "held", &EnqueueOptions::new()).unwrap();
    let mut txn = lq.store.begin();
    txn.dequeue("jobs", DequeueOptions::new().lease(Duration::from_secs(3600))).unwrap().unwrap();
    lq.ok("lq export | lq import --store imported; lq backup backup; lq compact");
    for copy in ["imported", "backup"] {
        assert_eq!(lq.ok(&format!("lq dequeue jobs --wait 30s --store {copy}")), "held");
    }
    txn.commit().unwrap();
    assert_eq!((lq.stats("jobs").ready, lq.stats("jobs").claimed), (0, 0));
}

#[test]
fn an_export_is_imported_however_it_was_saved() {
    let lq = furnished();
    let export = lq.ok("lq export");
    let saved = format!("\u{feff}{}", export.trim_end().replace('\n', " \r\n\r\n"));
    fs::write(lq.path("saved"), saved).unwrap();
    lq.ok("lq import --store new <saved");
    assert_eq!(lq.ok("lq export --store new | sed 1d"), lq.ok("lq export | sed 1d"));
}

#[test]
fn an_import_takes_every_spelling_of_a_time() {
    let spellings = [
        "2100-03-02T09:14:07Z",
        "2100-03-02T10:14:07+01:00",
        "2100-03-02T03:44:07.000-05:30",
        "2100-03-02T09:14:07-00:00",
        "2100-03-02t09:14:07z",
        "2100-03-02 09:14:07",
    ];
    let line = |time| format!(r#"{{"message": {{"queue": "q", "body": "", "due_at": "{time}"}}}}"#);
    let lq = Scratch::new();
    fs::write(lq.path("in"), [HEAD, &spellings.map(line).join("\n"), END].join("\n")).unwrap();
    lq.ok("lq import in");
    let expected = humantime::parse_rfc3339(spellings[0]).ok();
    assert_eq!(Vec::from_iter(lq.messages("q").iter().map(|it| it.due_at)), [expected; 6]);
}

#[test]
fn a_bad_import_names_its_line_and_leaves_nothing() {
    let (lq, good) = (Scratch::new(), r#"{"message": {"queue": "q", "body": "x"}}"#);
    let undated = good.replace('x', r#"", "due_at": "tomorrow"#);
    let cases = [
        (vec![HEAD, &undated, END], "not a time"),
        (vec![good, END], "begins with"),
        (vec![r#"{"libqueue": {"format": 2}}"#], "upgrade"),
        (vec![HEAD, good], "cut short"),
        (vec![HEAD, good, "{oops", END], "line 3"),
        (vec![HEAD, good, r#"{"message": {"queue": "a/b", "body": ""}}"#, END], "\"/\""),
        (vec![HEAD, good, r#"{"message": {"queue": "q", "bdoy": ""}}"#, END], "bdoy"),
        (vec![HEAD, good, r#"{"message": {"queue": "q", "body_base64": "!"}}"#, END], "base64"),
        (vec![HEAD, good, END, good], "after the export's end"),
    ];
    for (lines, cause) in cases {
        fs::write(lq.path("in"), lines.join("\n")).unwrap();
        lq.fails("lq import in", 1, cause);
        assert!(lq.store.queues().unwrap().is_empty());
    }
    fs::write(lq.path("in"), [HEAD, good, END].join("\n")).unwrap();
    lq.ok("lq import in");
    lq.fails("lq import in", 1, "import into a new one");
    assert_eq!(lq.bodies("q"), ["x"]);
}

#[test]
fn damage_is_named_and_the_rest_is_salvaged() {
    let lq = damaged();
    let (status, report, advice) = lq.run("lq check --store bad");
    assert!(
        status == Some(1) && report.contains("jobs") && advice.contains("--salvage"),
        "{report}"
    );
    lq.fails("lq backup copy --store bad", 1, "checksum");
    lq.fails("lq compact --store bad", 1, "checksum");
    lq.fails("lq export --store bad >part", 1, "--salvage");
    lq.fails("lq import part", 1, "cut short");
    assert_eq!(lq.list(""), ["bad", "part", "store"]);

    lq.fails("lq export --salvage --store bad >rescued", 1, "199 messages");
    lq.ok("lq import rescued; lq check");
    let kept = (1..=200).filter(|&number| number != 100).map(|it| format!("body {it:012000} end"));
    assert!(lq.bodies("jobs").into_iter().eq(kept));
}

#[test]
fn a_copy_does_not_drop_what_a_damaged_branch_hides() {
    let lq = Scratch::new();
    lq.ok("export LQ_STORE=bad; seq -f %0900.0f 1000 | lq enqueue jobs --lines; lq compact");
    let mut bytes = fs::read(lq.path("bad/data.mdb")).unwrap();
    // The fullest branch page forgets its last child.
    let field = |page: &[u8], at: usize| u16::from_ne_bytes([page[at], page[at + 1]]);
    let pages = bytes.chunks_mut(4096).filter(|page| field(page, 10) == 1);
    let branch = pages.max_by_key(|page| field(page, 12)).unwrap();
    let end_of_children = field(branch, 12) - 2;
    branch[12..14].copy_from_slice(&end_of_children.to_ne_bytes());
    fs::write(lq.path("bad/data.mdb"), bytes).unwrap();

    lq.fails("lq backup copy --store bad", 1, "data.mdb is damaged");
    lq.fails("lq compact --store bad", 1, "data.mdb is damaged");
    lq.fails("lq export --salvage --store bad >rescued", 1, "1000 messages");
}

#[test]
fn a_copy_must_have_as_many_entries_as_the_original_counts() {
    let lq = Scratch::new();
    lq.ok("export LQ_STORE=bad; seq 100 | lq enqueue jobs --lines; lq compact");
    let mut bytes = fs::read(lq.path("bad/data.mdb")).unwrap();
    // The count is at byte 120 of each meta page.
    bytes.chunks_mut(4096).take(2).for_each(|meta| meta[122] = 1);
    fs::write(lq.path("bad/data.mdb"), bytes).unwrap();

    lq.fails("lq backup copy --store bad", 1, "entries");
    lq.fails("lq compact --store bad", 1, "entries");
}

#[test]
fn bodies_are_salvaged_from_a_file_that_has_lost_its_end_or_its_start() {
    let harms = [
        ("truncate -s 500k bad/data.mdb", 1000),
        ("dd if=/dev/zero of=bad/data.mdb bs=8k count=1 conv=notrunc", 2000),
    ];
    for (harm, at_least) in harms {
        let lq = Scratch::new();
        lq.ok("export LQ_STORE=bad; seq -f %0300.0f 2000 | lq enqueue jobs --lines; lq compact");
        lq.ok(harm);
        lq.fails("lq export --salvage --store bad >rescued", 1, "lost+found");
        lq.ok("lq import rescued; lq check");
        let rescued = lq.bodies("lost+found");
        assert!(rescued.len() >= at_least, "{harm} leaves {}", rescued.len());
        assert!(rescued.iter().zip(1..).all(|(body, it)| *body == format!("{it:0300}")));
    }
}

#[test]
fn a_long_body_that_has_changed_queue_is_salvaged_without_its_place() {
    let lq = Scratch::new();
    lq.ok("export LQ_STORE=bad; lq config jobs max_attempts=1
        head -c 100000 /dev/zero | lq enqueue jobs
        lq work jobs --until-empty -- false
        lq compact; dd if=/dev/zero of=bad/data.mdb bs=8k count=1 conv=notrunc");
    lq.fails("lq export --salvage --store bad >rescued", 1, "1 message and");
}

/// Runs `script` with a file system of 30 MiB on the folder `small`.
fn with_a_small_disk(lq: &Scratch, script: &str) -> String {
    let mount = "mkdir small; mount -t tmpfs -o size=30m small small";
    lq.ok(&format!("unshare --map-root-user --mount sh -ec '{mount}; {script}'"))
}

#[test]
fn a_backup_goes_into_an_empty_mount_point_or_through_a_link() {
    let lq = furnished();
    let report = lq.ok("lq check");
    assert_eq!(with_a_small_disk(&lq, "lq backup small; lq check --store small"), report);
    assert_eq!(lq.ok("mkdir real; ln -s real link; lq backup link; lq check --store real"), report);
    assert_eq!(lq.list("real"), ["data.mdb", "libqueue.format", "libqueue.lock", "log"]);
}

#[test]
fn a_store_that_was_compacted_on_a_full_disk_can_still_be_drained() {
    let script = "export LQ_STORE=small/store
        seq -f %0900.0f 1000 | lq enqueue jobs --lines >/dev/null
        head -c 3M /dev/zero >small/room
        cat /dev/zero >small/filler || rm small/room
        lq compact
        cat /dev/zero >>small/filler || lq dequeue jobs --all | wc -c
        lq ls >/dev/null
        lq check";
    let drained = with_a_small_disk(&Scratch::new(), script);
    assert_eq!(drained, "900000\nok: 1 queue, 0 messages and 0 table rows\n");
}

#[test]
fn compacting_gives_space_back_under_an_open_handle() {
    let lq = furnished();
    lq.ok("head -c 60M /dev/zero | lq enqueue big; lq purge big --yes");
    let mebibytes = || lq.ok("du -sm store | cut -f1").trim().parse::<u32>().unwrap();
    let (export, before) = (lq.ok("lq export"), mebibytes());
    lq.ok("lq compact");
    assert!(before > 60 && mebibytes() < 15, "{before} MiB became {}", mebibytes());
    assert_eq!(lq.ok("lq export"), export);
    lq.store.enqueue("big", vec![1; 3 << 20], &EnqueueOptions::new()).unwrap();
    assert_eq!(lq.ok("lq dequeue big | wc -c").trim(), (3 << 20).to_string());
}

#[test]
fn a_mistyped_store_is_not_created_and_a_backup_overwrites_nothing() {
    let lq = Scratch::new();
    for command in ["check", "export", "compact", "backup copy"] {
        lq.fails(&format!("lq {command} --store typo"), 1, "typo");
    }
    lq.fails("chmod 0 store; unshare --user lq check", 1, "Permission denied");
    lq.fails("chmod 700 store; mkdir mine; echo x >mine/file; lq backup mine", 1, "exists");
    assert_eq!(lq.list(""), ["mine", "store"]);
}
