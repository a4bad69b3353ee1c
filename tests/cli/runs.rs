//! `lq runs`, with this process as the worker.

use std::time::Duration;

use queue::{Encoding, FOREVER, Outcome, Run, StepOptions, Value};
use serde_json::json;

use crate::scratch::Scratch;

fn next(lq: &Scratch) -> Run {
    lq.store.worker(&["flow"]).unwrap().next(Duration::from_secs(60)).unwrap().unwrap()
}

pub fn own(lq: &Scratch, id: &str) -> Run {
    assert_eq!(lq.ok(&format!("lq runs start flow --id {id}")), format!("{id}\n"));
    next(lq)
}

fn done(text: &str) -> Outcome {
    Outcome::Done(Value::json(text))
}

fn failed(text: &str) -> Outcome {
    Outcome::Failed(Value::new(Encoding::Bytes, text))
}

fn step(run: &mut Run, name: &str, options: &StepOptions, outcome: &Outcome) {
    assert!(run.step(name, options).unwrap().is_none());
    run.record(outcome).unwrap();
}

fn ids(lq: &Scratch, flags: &str) -> Vec<String> {
    let runs = lq.json(&format!("lq runs {flags} --json"));
    runs.as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap().into()).collect()
}

#[test]
fn a_run_is_started_signalled_and_awaited_from_the_shell() {
    let lq = Scratch::new();
    let mut starter = lq.start(r#"lq runs start flow '{"a": 1}' --id r --wait >result"#);
    let mut run = next(&lq);
    assert_eq!(run.input().bytes, br#"{"a": 1}"#);
    lq.fails("lq runs result r --timeout 0", 75, "has not finished: it is running");
    lq.ok(r"printf '\357\273\277[1]\r\n' | lq runs signal r go - --key k");
    lq.ok("lq runs signal r go 2 --key k; lq runs signal r go -3; lq runs signal r go");
    for sent in ["[1]", "-3", ""] {
        assert_eq!(run.receive("go", FOREVER).unwrap().unwrap().bytes, sent.as_bytes());
    }
    run.finish(&done(r#""é""#)).unwrap();
    assert!(starter.finish().success());
    assert_eq!([lq.read("result"), lq.ok("lq runs result r")], ["\"é\"\n"; 2]);
}

#[test]
fn mistakes_name_their_cause() {
    let lq = Scratch::new();
    lq.fails("lq runs start flow '{a: 1}'", 1, "the input is not JSON");
    lq.fails("lq runs start flow Ann", 1, "text needs double quotes");
    for command in ["show x", "result x", "signal x go", "cancel x", "retry x", "fork x --from 1"] {
        lq.fails(&format!("lq runs {command}"), 1, "there is no run \"x\"");
    }
    lq.fails("lq runs --state asleep", 2, "one of ready, running");
    lq.fails("lq runs --state done list", 1, "flags go after it");
    let mut pickled = Value::new(Encoding::Pickle, b"\x80\x05");
    pickled.preview = "Decimal('1')".into();
    own(&lq, "r").finish(&Outcome::Done(pickled)).unwrap();
    lq.fails("lq runs result r", 1, "Decimal('1'), is pickled; read it from Python");
    lq.fails("lq runs start other --id r", 75, "choose another id");
}

#[test]
fn runs_are_listed_by_state_workflow_and_signal() {
    let lq = Scratch::new();
    own(&lq, "a").finish(&done("7")).unwrap();
    own(&lq, "b").receive("approved", FOREVER).unwrap_err();
    lq.ok("lq runs start other --id c");
    assert_eq!(ids(&lq, ""), ["a", "b", "c"]);
    assert_eq!(ids(&lq, "list --state Done"), ["a"]);
    assert_eq!(ids(&lq, "--no-sync list --state done"), ["a"]);
    assert_eq!(ids(&lq, "--signal approved"), ["b"]);
    assert_eq!(ids(&lq, "--workflow other"), ["c"]);
    assert!(lq.ok("lq runs").lines().nth(2).unwrap().ends_with("for approved"));
}

#[test]
fn show_gives_attempts_previews_and_the_traceback_and_none_of_it_raw() {
    let lq = Scratch::new();
    let failure = failed("KeyError: \x1b[2J\n\tflow.py:3 in \u{202e}charge");
    let mut options = StepOptions::new();
    options.retries(1).backoff(Duration::ZERO);
    let mut run = own(&lq, "r");
    step(&mut run, "fetch\x07", &options, &failure);
    step(&mut run, "fetch\x07", &options, &done("\"page\u{9b}\""));
    step(&mut run, "charge", &StepOptions::new(), &failure);
    run.finish(&failure).unwrap();

    let shown = lq.ok("lq runs show r");
    let row: Vec<_> =
        shown.lines().find(|it| it.starts_with('1')).unwrap().split_whitespace().collect();
    assert_eq!((&row[..4], row[7]), (&["1", r"fetch\u{7}()", "done", "2"][..], r#""page\u{9b}""#));
    let traceback = ":\n  KeyError: \\u{1b}[2J\n      flow.py:3 in \\u{202e}charge\n";
    assert_eq!(shown.matches(traceback).count(), 2, "{shown}");
    assert!(shown.ends_with("The run failed with that.\n"), "{shown}");
    lq.fails("lq runs result r", 1, "flow.py:3 in \\u{202e}charge");
    let (_, all, _) =
        lq.run("lq runs; lq runs show r --all; lq runs show r --json; lq runs result r 2>&1");
    assert!(
        all.contains("Step 2, charge(), begun")
            && !all.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}'])
    );
    let shown = lq.json("lq runs show r --json");
    assert_eq!((&shown["state"], &shown["steps"][0]["attempts"]), (&json!("failed"), &json!(2)));
}

#[test]
fn a_long_run_shows_its_ends_and_its_troubles() {
    let lq = Scratch::new();
    let mut run = own(&lq, "r");
    for number in 1..=100_000 {
        let outcome = if number == 777 { failed("needle") } else { done("0") };
        step(&mut run, "count", StepOptions::new().deferred(true), &outcome);
    }
    run.finish(&done("0")).unwrap();
    let shown = lq.ok("lq runs show r");
    assert!(shown.lines().count() < 60, "{shown}");
    for text in ["(756 more; use --all)", "needle", "(99203 more; use --all)", "\n100000 "] {
        assert!(shown.contains(text), "{text} is not in {shown}");
    }
    assert_eq!(lq.ok("lq runs show r --json | grep -o '\"number\"' | wc -l").trim(), "100000");
}

#[test]
fn runs_are_forked_cancelled_retried_and_pruned() {
    let lq = Scratch::new();
    let mut run = own(&lq, "r");
    for name in ["one", "two"] {
        step(&mut run, name, &StepOptions::new(), &done("0"));
    }
    run.finish(&done("0")).unwrap();
    assert_eq!(lq.ok("lq runs fork r --from 2 --id copy"), "copy\n");
    assert_eq!(lq.store.steps("copy", 0, 9).unwrap().len(), 1);
    lq.ok("lq runs cancel copy");
    assert_eq!(ids(&lq, "--state cancelled"), ["copy"]);
    lq.ok("lq runs retry copy; lq runs prune --older-than 1h");
    assert_eq!(ids(&lq, ""), ["copy", "r"]);
    assert_eq!(lq.run("lq runs prune").2, "lq: deleted 1 run\n");
    assert_eq!(ids(&lq, "--state ready"), ["copy"]);
}

#[test]
fn the_journals_own_queues_and_tables_are_listed_only_by_name() {
    let lq = Scratch::new();
    lq.ok("lq runs start flow");
    assert_eq!(lq.ok("lq ls --json; lq stats --json; lq table ls --json"), "[]\n".repeat(3));
    assert_eq!(lq.json("lq stats lq.runs --json")[0]["ready"], 1);
}
