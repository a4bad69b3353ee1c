//! `lq enqueue --watch`: each complete file becomes exactly one message.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant};

use inotify::{Inotify, WatchMask};

use crate::scratch::{RENAME_AND_UNLINK, Scratch, crash_at, state_of};
use crate::support::{Running, eventually};

const WATCH: &str = "lq enqueue q --watch in";

fn with_inbox() -> Scratch {
    let lq = Scratch::new();
    lq.ok("mkdir in; lq config q dedup_window=0");
    lq
}

/// Returns once the watcher has dealt with all that came before, by sending a file after it.
fn catch_up(lq: &Scratch) {
    lq.ok("printf marker > marker; mv marker in/");
    lq.ok("lq dequeue q --match name=marker --wait forever");
    eventually("the marker's note is cleared", || {
        let mut txn = lq.store.begin();
        let notes = txn.table("lq.watch").unwrap().scan("", None, 100).unwrap();
        notes.iter().all(|(key, _)| !key.ends_with(b"marker"))
    });
}

#[test]
fn files_already_there_written_or_renamed_in_are_taken() {
    let lq = with_inbox();
    lq.ok("printf 1 > in/z; touch -d yesterday in/z; printf 2 > in/a; mkdir in/dir; touch in/.dot");
    let mut watcher = lq.start(WATCH);
    catch_up(&lq);
    lq.ok("printf 3 > in/written; printf 4 > in/.part; mv in/.part in/renamed");
    catch_up(&lq);
    assert_eq!(lq.bodies("q"), ["1", "2", "3", "4"]);
    assert_eq!(lq.messages("q")[3].tags["name"], "renamed");
    assert_eq!(lq.list("in"), [".dot", "dir"]);
    watcher.signal(libc::SIGTERM);
    assert!(watcher.finish().success());
    assert_eq!((lq.store.tables().unwrap().len(), lq.read("log")), (0, String::new()));
}

#[test]
fn a_file_that_arrives_as_a_hard_link_is_taken() {
    let lq = with_inbox();
    let _watcher = lq.start(WATCH);
    catch_up(&lq);
    lq.ok("printf 1 > kept; ln kept in/a; printf 2 > moved; ln moved in/b; rm moved");
    catch_up(&lq);
    assert_eq!(lq.bodies("q"), ["1", "2"]);
    assert_eq!((lq.list("in").len(), &*lq.read("kept")), (0, "1"));
}

#[test]
fn a_file_that_a_writer_has_open_is_left_until_it_is_closed() {
    let lq = with_inbox();
    let mut slow = File::create(lq.path("in/slow")).unwrap();
    slow.write_all(b"first half, ").unwrap();
    slow.set_modified(std::time::UNIX_EPOCH).unwrap();
    let _watcher = lq.start(WATCH);
    catch_up(&lq);
    assert_eq!(lq.stats("q").ready, 0);
    slow.write_all(b"second half").unwrap();
    drop(slow);
    assert_eq!(lq.ok("lq dequeue q --wait forever"), "first half, second half");
}

#[test]
fn an_ignored_name_is_left_until_it_is_renamed() {
    let lq = with_inbox();
    lq.ok("printf 1 > in/big.part");
    let _watcher = lq.start(&format!("{WATCH} --ignore '*.{{part,filepart}}' --ignore '*~'"));
    lq.ok(r"cd in; printf 2 > scan.pdf.filepart; echo > x~; echo > $(printf 'b\377d~')");
    catch_up(&lq);
    assert_eq!((lq.list("in").len(), lq.stats("q").ready), (4, 0));
    lq.ok("cd in; mv big.part big.partial; mv scan.pdf.filepart scan.pdf");
    catch_up(&lq);
    assert_eq!((lq.bodies("q"), lq.read("log")), (vec!["1".into(), "2".into()], String::new()));
}

#[test]
fn a_file_settles_from_its_last_change_whatever_its_mtime() {
    let lq = with_inbox();
    let _watcher = lq.start(&format!("{WATCH} --settle 2s"));
    catch_up(&lq);
    lq.ok("printf 'first half, ' > in/job; touch -d 2020-01-01 in/job");
    let last_change = Instant::now();
    lq.ok("printf 'second half' >> in/job; touch -d 2020-01-01 in/job");
    assert_eq!(lq.ok("lq dequeue q --wait forever"), "first half, second half");
    // The kernel dates files by a clock that can be a tick behind.
    assert!(last_change.elapsed() > Duration::from_millis(1950));
}

#[test]
fn a_bad_glob_or_settling_time_is_named() {
    let lq = with_inbox();
    lq.fails(&format!("{WATCH} --ignore '[a'"), 2, "unclosed character class");
    lq.fails(&format!("{WATCH} --ignore 'in/*.part'"), 2, "with no folder");
    lq.fails(&format!("{WATCH} --ignore ''"), 2, "a file's name");
    lq.fails(&format!("{WATCH} --settle soon"), 2, "is not a duration");
    lq.fails("lq enqueue q --settle 1s", 2, "--watch");
    lq.fails("lq enqueue q --ignore '*~' file", 2, "cannot be used with");
}

#[test]
fn an_empty_file_and_a_repeated_one_are_messages_too() {
    let lq = with_inbox();
    let _watcher = lq.start(WATCH);
    for count in 1..=2 {
        lq.ok("printf same > in/job");
        eventually("it is taken", || lq.stats("q").ready == count && lq.list("in").is_empty());
    }
    lq.ok("touch in/empty");
    eventually("it is taken", || lq.bodies("q") == ["same", "same", ""]);
}

/// A store and a folder as a crash leaves them, after the commit of `in/job`.
fn after_crash_at(calls: &[libc::c_long]) -> Scratch {
    let lq = with_inbox();
    lq.ok("printf same > in/job; touch -d 2020-01-01 in/job");
    let mut doomed = Running::start(crash_at(&mut lq.command(&format!("exec {WATCH}")), calls));
    assert_eq!(doomed.finish().code(), None);
    assert_eq!(lq.ok("lq dequeue q"), "same");
    lq
}

const STEPS_OF_REMOVAL: [&[libc::c_long]; 3] =
    [RENAME_AND_UNLINK[0], RENAME_AND_UNLINK[1], &[libc::SYS_fsync]];

#[test]
fn a_crash_after_the_commit_does_not_enqueue_the_file_twice() {
    for calls in STEPS_OF_REMOVAL {
        let lq = after_crash_at(calls);
        let _watcher = lq.start(WATCH);
        catch_up(&lq);
        assert_eq!(lq.stats("q").ready, 0);
        assert_eq!((lq.list("in").len(), lq.store.tables().unwrap().len()), (0, 0));
    }
}

#[test]
fn a_lookalike_that_arrives_after_a_crash_is_enqueued() {
    for calls in STEPS_OF_REMOVAL {
        let lq = after_crash_at(calls);
        lq.ok("rm -f in/job; printf same > in/job; touch -d 2020-01-01 in/job");
        let _watcher = lq.start(WATCH);
        catch_up(&lq);
        assert_eq!((lq.bodies("q"), lq.list("in").len()), (vec!["same".into()], 0));
    }
}

#[test]
fn a_file_replaced_between_the_read_and_the_removal_is_not_lost() {
    for replace in ["printf new > next; mv next in/job", "printf new > in/job"] {
        let lq = with_inbox();
        lq.ok("lq config q max_length=1; lq enqueue q; printf old > in/job");
        let mut reads = Inotify::init().unwrap();
        reads.watches().add(lq.path("in/job"), WatchMask::CLOSE_NOWRITE).unwrap();
        let _watcher = lq.start(WATCH);
        eventually("it has read the file", || reads.read_events(&mut [0; 256]).is_ok());
        lq.ok(replace);
        lq.ok("lq config q max_length=0");
        eventually("both are enqueued", || lq.bodies("q") == ["", "old", "new"]);
        eventually("the folder is empty", || lq.list("in").is_empty());
    }
}

#[test]
fn a_file_is_found_even_if_the_kernel_dropped_its_event() {
    let lq = with_inbox();
    let watcher = lq.start(WATCH);
    catch_up(&lq);
    watcher.signal(libc::SIGSTOP);
    eventually("it stops", || state_of(watcher.id()) == Some('T'));
    let room = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    for event in 0..=room.trim().parse::<u32>().unwrap() {
        // The kernel would merge a run of events about one file.
        File::create(lq.path(format!("in/.noise{}", event % 2))).unwrap();
    }
    lq.ok("printf unannounced > in/job");
    watcher.signal(libc::SIGCONT);
    assert_eq!(lq.ok("lq dequeue q --wait forever"), "unannounced");
}

#[test]
fn a_file_that_cannot_be_taken_is_reported_and_blocks_nothing() {
    let lq = with_inbox();
    lq.ok(r"cd in; truncate -s 1T huge; mkfifo pipe; ln -s ../log link; echo > $(printf 'b\377d')");
    let _watcher = lq.start(WATCH);
    catch_up(&lq);
    assert_eq!((lq.list("in").len(), lq.stats("q").ready), (4, 0));
    for complaint in ["huge\" has", "pipe\": it is not a regular", "link\"", "is not UTF-8"] {
        lq.await_text("log", complaint);
    }
}

#[test]
fn a_folder_has_one_watcher_who_notices_if_it_goes() {
    let lq = with_inbox();
    let mut watcher = lq.start(WATCH);
    catch_up(&lq);
    lq.fails(WATCH, 75, "another `lq enqueue --watch`");
    lq.ok("rmdir in");
    assert_eq!(watcher.finish().code(), Some(1));
    assert!(lq.read("log").contains("was moved or removed"));
}

#[test]
fn a_store_is_never_taken_for_a_folder_of_jobs() {
    let lq = Scratch::new();
    lq.fails("lq enqueue q --watch store", 1, "is a store");
    lq.fails("lq --store fresh enqueue q --watch fresh", 1, "is a store");
}
