//! `lq work`: what becomes of a job, and of its command.

use crate::scratch::{Scratch, freeze, state_of};
use crate::support::{Running, eventually};

/// A job that runs until the file `go` exists, or the scratch folder has gone.
pub const GATED: &str =
    "sh -c 'echo started >> runs; while [ ! -e go ] && [ -e runs ]; do sleep 0.01; done; cat'";
/// A job that hangs, and so does its child. The file `pids` gets both their ids.
const HUNG: &str = "sh -c 'sleep 100 & echo $$ $! > pids; wait'";

fn with_jobs(count: u32) -> Scratch {
    let lq = Scratch::new();
    lq.ok(&format!("seq {count} | lq enqueue q --lines"));
    lq
}

fn start_hung(lq: &Scratch, flags: &str) -> (Running, String) {
    let worker = lq.start(&format!("lq work q {flags} -- {HUNG}"));
    lq.await_text("pids", "\n");
    (worker, lq.read("pids"))
}

fn await_death(pids: &str) {
    for pid in pids.split_whitespace() {
        eventually("the command dies", || matches!(state_of(pid), None | Some('Z')));
    }
}

fn reason(lq: &Scratch) -> String {
    lq.messages("q.dead")[0].tags["lq.reason"].clone()
}

#[test]
fn each_job_has_exactly_one_result() {
    let lq = with_jobs(200);
    lq.ok("lq work q --to results --jobs 4 --until-empty -- cat");
    lq.ok("seq 200 > in; lq dequeue results --all --lines | sort -n | cmp - in");
    assert_eq!(lq.stats("q"), Default::default());
}

#[test]
fn a_dead_letter_that_fails_again_stays_and_is_not_run_in_a_loop() {
    let lq = with_jobs(3);
    lq.ok("lq work q --until-empty -- sh -c 'exit 65'; lq config q.dead backoff=1h");
    let job = "read -r n || :; echo $n >> runs; case $n in 1) exit 65;; 2) exit 1;; esac";
    lq.ok(&format!("lq work q.dead --until-empty -- sh -c '{job}'"));
    assert_eq!(lq.read("runs"), "1\n2\n3\n");
    assert_eq!(lq.stats("q.dead").retrying, 2);
}

#[test]
fn jobs_run_side_by_side_up_to_the_number_given() {
    let lq = with_jobs(4);
    let mut worker = lq.start(&format!("lq work q -j 3 --until-empty -- {GATED} > out"));
    lq.await_text("runs", &"started\n".repeat(3));
    assert_eq!(lq.stats("q").ready, 1);
    lq.ok("touch go");
    assert!(worker.finish().success());
}

#[test]
fn the_command_gets_its_job_in_the_environment_and_no_shell() {
    let lq = Scratch::new();
    lq.ok(r#"lq enqueue q --tag "content-type=$(printf 'a\nb')""#);
    let id = lq.messages("q")[0].id;
    lq.ok("LQ_TAG_OUTER=1 lq work q --to r --until-empty -- env 'LQ_ARG=$(x); *'");
    let result = lq.messages("r").remove(0);
    let text = String::from_utf8_lossy(&result.body);
    let mut ours: Vec<_> = text.lines().filter(|line| line.starts_with("LQ_")).collect();
    ours.retain(|line| !line.starts_with("LQ_STORE="));
    ours.sort();
    let tags = [r#"LQ_TAGS={"content-type": "a\nb"}"#, r"LQ_TAG_CONTENT_TYPE=a\nb"];
    assert_eq!(ours[..4], ["LQ_ARG=$(x); *", "LQ_ATTEMPT=1", &format!("LQ_ID={id}"), "LQ_QUEUE=q"]);
    assert_eq!(ours[4..], tags);
    assert_eq!(result.tags["content-type"], "a\nb");
}

#[test]
fn a_command_may_read_its_input_late_or_never() {
    let lq = Scratch::new();
    let late = "sh -c 'head -c 1000000 /dev/zero; head -c 1000000 /dev/zero >&2; cat'";
    for (command, length) in [("true", 0), (late, 3_000_000)] {
        lq.ok("head -c 2000000 /dev/zero | lq enqueue q");
        lq.ok(&format!("lq work q --to r --until-empty -- {command}"));
        assert_eq!(lq.ok("lq dequeue r").len(), length);
    }
}

#[test]
fn a_failing_job_is_tried_five_times_and_its_letter_says_why() {
    let lq = with_jobs(1);
    let (status, _, stderr) = lq.run(
        "lq config q backoff=10ms
         lq work q --to r --until-empty -- sh -c 'seq 1000 >&2; echo try $LQ_ATTEMPT >&2; exit 3'",
    );
    assert_eq!((status, stderr.matches("\n500\n").count()), (Some(0), 5));
    let reason = reason(&lq);
    assert!(reason.contains("exit status 3") && reason.ends_with("1000\ntry 5"), "{reason}");
    assert_eq!(lq.stats("r").ready, 0);
}

#[test]
fn exit_65_goes_to_the_dead_queue_at_once() {
    let lq = with_jobs(1);
    lq.ok("lq work q --until-empty -- sh -c 'echo >> runs; echo bad input >&2; exit 65'");
    assert_eq!((reason(&lq), lq.read("runs")), ("exit status 65: bad input".into(), "\n".into()));
}

#[test]
fn a_signal_or_endless_output_fails_the_job() {
    for (command, cause) in [("sh -c 'kill 0'", "SIGTERM"), ("cat /dev/zero", "than the limit")] {
        let lq = with_jobs(1);
        lq.ok(&format!("lq config q max_attempts=1; lq work q --to r --until-empty -- {command}"));
        assert!(reason(&lq).contains(cause), "{}", reason(&lq));
    }
}

#[test]
fn a_command_that_cannot_start_costs_no_attempt() {
    let lq = with_jobs(2);
    lq.fails("lq work q -- no-such-command", 1, "not found");
    lq.fails("lq work q -- 'wc -c'", 1, "there is no shell");
    lq.fails("echo '#!/missing' > job; chmod +x job; lq work q -j 2 -- ./job", 1, "cannot run");
    lq.fails("lq work q --to a/b -- cat", 1, "not a queue name");
    assert_eq!(lq.attempts("q"), [1, 1]);
}

#[test]
fn until_empty_waits_for_claims_and_not_for_messages_scheduled_later() {
    let lq = with_jobs(2);
    lq.ok("lq enqueue q --delay 1h; lq dequeue q --hold job > r");
    let mut worker = lq.start("lq work q --until-empty -- cat > out");
    lq.await_text("out", "2");
    lq.ok("lq rollback $(cat r)");
    assert!(worker.finish().success());
    assert_eq!((lq.read("out"), lq.stats("q").delayed), ("21".into(), 1));
}

#[test]
fn a_job_outlives_its_lease_even_while_stderr_is_stalled() {
    let lq = with_jobs(1);
    lq.ok("lq config q lease=2s");
    let (_unread, stalled) = std::io::pipe().unwrap();
    let script = "exec lq work q -- sh -c 'cat /dev/zero >&2'";
    let _worker = Running::start(lq.command(script).stderr(stalled));
    eventually("the first claim is older than its lease", || {
        // Counting ends a claim that is overdue.
        lq.stats("q");
        let claims = lq.store.claims().unwrap();
        claims.iter().any(|it| it.attempt == 1 && it.claimed_at.elapsed().unwrap().as_secs() >= 3)
    });
}

#[test]
fn a_lost_claim_kills_the_command() {
    let lq = with_jobs(1);
    let (worker, pids) = start_hung(&lq, "--lease 1s");
    freeze(&worker, &lq.path("store"));
    assert_eq!(lq.ok("lq dequeue q --wait forever"), "1");
    worker.signal(libc::SIGCONT);
    await_death(&pids);
    lq.await_text("log", "was abandoned");
}

#[test]
fn killing_lq_kills_the_command_and_its_children() {
    let lq = with_jobs(1);
    let (worker, pids) = start_hung(&lq, "");
    worker.signal(libc::SIGKILL);
    await_death(&pids);
    eventually("the job is back", || lq.attempts("q") == [2]);
}

#[test]
fn the_second_signal_gives_jobs_back_uncounted() {
    let lq = with_jobs(1);
    let (mut worker, pids) = start_hung(&lq, "-j 2");
    worker.signal(libc::SIGTERM);
    lq.await_text("log", "finishing");
    worker.signal(libc::SIGINT);
    assert_eq!(worker.finish().code(), Some(1));
    await_death(&pids);
    assert_eq!(lq.attempts("q"), [1]);
}

#[test]
fn a_full_result_queue_makes_it_wait_through_the_first_signal() {
    let lq = with_jobs(2);
    lq.ok("lq config r max_length=1; printf old | lq enqueue r; touch go");
    let mut worker = lq.start(&format!("lq work q --to r -- {GATED}"));
    lq.await_text("runs", "started");
    worker.signal(libc::SIGTERM);
    lq.await_text("log", "finishing");
    assert_eq!(lq.ok("lq dequeue r"), "old");
    assert!(worker.finish().success());
    assert_eq!((lq.bodies("r"), lq.read("runs")), (vec!["1".into()], "started\n".into()));
    assert_eq!(lq.attempts("q"), [1]);
}

#[test]
fn an_idle_worker_wakes_for_a_job_and_for_a_signal() {
    let lq = Scratch::new();
    let mut worker = lq.start("lq work q -j 2 --to r -- cat");
    for body in ["a", "b"] {
        assert_eq!(lq.ok(&format!("printf {body} | lq enqueue q; lq dequeue r --wait 1m")), body);
    }
    worker.signal(libc::SIGTERM);
    assert!(worker.finish().success());
}
