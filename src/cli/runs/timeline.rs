//! `lq runs show`: one run, as a timeline of its steps.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::iter;
use std::time::SystemTime;

use clap::Args;
use serde::{Serialize, Serializer};

use super::list::{RunRow, summary};
use crate::cli::json::{Timestamp, write_json};
use crate::cli::output::{Format, print, write_columns};
use crate::cli::text;
use crate::{Result, RunState, StepInfo, Store};

const PAGE_STEPS: usize = 1000;
/// Of a long run, this many steps are shown at each end, and as many troubled ones in between.
const FEW: usize = 20;
const BAR_COLUMNS: usize = 20;

/// Draw a run as a timeline of its steps
#[derive(Args)]
#[command(after_help = "Example:\n  lq runs start order --id order-7\n  lq runs show order-7")]
pub struct Show {
    /// The run
    id: String,
    /// Show every step of a long run, and every step's traceback
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    format: Format,
}

impl Show {
    pub fn run(self, store: &Store) -> Result<()> {
        let run = RunRow::from(store.run_info(&self.id)?);
        let steps = every_step(store, &self.id);
        if self.format.json {
            return print_json(run, steps);
        }
        let steps = if self.all { steps.collect() } else { excerpt(steps) }?;
        print(|out| {
            write_heading(out, &run)?;
            write_steps(out, &run, &steps)?;
            write_failures(out, &run, if self.all { &steps } else { unfinished(&steps) })
        })
    }
}

fn every_step(store: &Store, id: &str) -> impl Iterator<Item = Result<StepInfo>> {
    let (mut page, mut after) = (Vec::new().into_iter(), 0);
    iter::from_fn(move || {
        if page.len() == 0 {
            match store.steps(id, after, PAGE_STEPS) {
                Ok(steps) => page = steps.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
        page.next().inspect(|step| after = step.number).map(Ok)
    })
}

fn excerpt(steps: impl Iterator<Item = Result<StepInfo>>) -> Result<Vec<StepInfo>> {
    let (mut shown, mut latest) = (Vec::new(), VecDeque::new());
    for step in steps {
        latest.push_back(step?);
        if latest.len() > FEW {
            let is_troubled = |step: &StepInfo| step.state != RunState::Done || step.attempts > 1;
            let room = |step: &StepInfo| if is_troubled(step) { 2 * FEW } else { FEW };
            let step = latest.pop_front().filter(|step| shown.len() < room(step));
            shown.extend(step);
        }
    }
    shown.extend(latest);
    Ok(shown)
}

/// The last step, if it awaits another attempt: its failure is then nowhere else to be seen.
fn unfinished(steps: &[StepInfo]) -> &[StepInfo] {
    &steps[steps.partition_point(|step| step.state != RunState::Waiting)..]
}

fn write_heading(out: &mut dyn Write, run: &RunRow) -> io::Result<()> {
    let started = humantime::format_rfc3339_seconds(run.started_at.0);
    let took = run.finished_at.as_ref().map(|end| between(run.started_at.0, end.0));
    let state = run.wait().or(took.map(|took| format!("after {took}")));
    let fields = [
        ("Run", Some(run.id.clone())),
        ("Workflow", Some(run.workflow.clone())),
        ("Parent", run.parent.clone()),
        ("Input", Some(run.input.clone()).filter(|input| !input.is_empty())),
        ("Started", Some(started.to_string())),
        ("State", Some(format!("{} {}", run.state, state.unwrap_or_default()))),
        ("Result", run.outcome.clone().filter(|it| run.state == "done" && !it.is_empty())),
    ];
    let line =
        |(name, value): (&str, Option<String>)| Some(vec![name.into(), text::escape(value?)]);
    write_columns(out, &fields.into_iter().filter_map(line).collect::<Vec<_>>())
}

fn write_steps(out: &mut dyn Write, run: &RunRow, steps: &[StepInfo]) -> io::Result<()> {
    let Some(last) = steps.last() else { return Ok(()) };
    let now = run.finished_at.as_ref().map_or_else(SystemTime::now, |end| end.0);
    let span = (run.started_at.0, last.finished_at.unwrap_or(now));
    let headings = ["#", "STEP", "STATE", "ATTEMPTS", "START", "TOOK", "TIMELINE", "OUTCOME"];
    let (mut lines, mut shown) = (vec![headings.map(String::from).to_vec()], 0);
    for step in steps {
        if step.number > shown + 1 {
            let mut gap = vec![String::new(); headings.len()];
            gap[1] = format!("({} more; use --all)", step.number - shown - 1);
            lines.push(gap);
        }
        shown = step.number;
        let end = step.finished_at.unwrap_or(now);
        lines.push(vec![
            step.number.to_string(),
            text::escape(text::preview(step.name.as_bytes())),
            step.state.name().into(),
            if step.attempts == 0 { "-".into() } else { step.attempts.to_string() },
            format!("+{}", between(span.0, step.started_at)),
            between(step.started_at, end),
            bar(span, step.started_at, end),
            text::escape(summary(step.outcome.as_deref())),
        ]);
    }
    writeln!(out)?;
    write_columns(out, &lines)
}

fn between(start: SystemTime, end: SystemTime) -> String {
    text::briefly(end.duration_since(start).unwrap_or_default())
}

/// Where `start` to `end` lies in `span`. The wall clock may have stepped back at any point.
fn bar(span: (SystemTime, SystemTime), start: SystemTime, end: SystemTime) -> String {
    let offset = |time: SystemTime| time.duration_since(span.0).unwrap_or_default().as_micros();
    let column = |time| {
        let column = offset(time) * BAR_COLUMNS as u128 / offset(span.1).max(1);
        column.min(BAR_COLUMNS as u128 - 1) as usize
    };
    let covered = column(start)..=column(end.max(start));
    (0..BAR_COLUMNS).map(|at| if covered.contains(&at) { '#' } else { '.' }).collect()
}

fn write_failures(out: &mut dyn Write, run: &RunRow, steps: &[StepInfo]) -> io::Result<()> {
    let mut write = |title: String, failure: &Option<String>| {
        let Some(failure) = failure else { return Ok(()) };
        writeln!(out, "\n{title}:")?;
        text::escape_lines(failure).lines().try_for_each(|line| writeln!(out, "  {line}"))
    };
    for step in steps {
        if let RunState::Failed | RunState::Waiting = step.state {
            write(format!("Step {} failed", step.number), &step.outcome)?;
        }
    }
    match run.state {
        "failed" => write("The run failed".into(), &run.outcome),
        "blocked" => write("The run is blocked".into(), &run.outcome),
        _ => Ok(()),
    }
}

#[derive(Serialize)]
struct StepRow {
    number: u64,
    name: String,
    state: &'static str,
    attempts: u32,
    outcome: Option<String>,
    due_at: Option<Timestamp>,
    started_at: Timestamp,
    finished_at: Option<Timestamp>,
}

impl From<StepInfo> for StepRow {
    fn from(step: StepInfo) -> Self {
        Self {
            number: step.number,
            name: step.name,
            state: step.state.name(),
            attempts: step.attempts,
            outcome: step.outcome,
            due_at: step.due_at.map(Timestamp),
            started_at: Timestamp(step.started_at),
            finished_at: step.finished_at.map(Timestamp),
        }
    }
}

/// Holds one page of steps at a time. If one cannot be read, the JSON is left unclosed.
fn print_json(run: RunRow, steps: impl Iterator<Item = Result<StepInfo>>) -> Result<()> {
    #[derive(Serialize)]
    struct Shown<'s> {
        #[serde(flatten)]
        run: RunRow,
        #[serde(serialize_with = "stream")]
        steps: Steps<'s>,
    }
    type Steps<'s> = RefCell<Box<dyn Iterator<Item = Result<StepInfo>> + 's>>;

    fn stream<S: Serializer>(steps: &Steps, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::{Error, SerializeSeq};
        let mut array = serializer.serialize_seq(None)?;
        for step in &mut *steps.borrow_mut() {
            array.serialize_element(&StepRow::from(step.map_err(S::Error::custom)?))?;
        }
        array.end()
    }

    print(|out| write_json(out, &Shown { run, steps: RefCell::new(Box::new(steps)) }))
}
