//! A run's steps, drawn as a timeline.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Write};
use std::time::SystemTime;

use super::list::summary;
use crate::cli::output::write_columns;
use crate::cli::text;
use crate::{Result, RunInfo, RunState, StepInfo};

/// Of a long run, this many steps are shown at each end, and as many troubled ones in between.
pub const FEW: usize = 20;
const BAR_COLUMNS: usize = 20;
const MAX_LANES: usize = 10;

pub fn excerpt(steps: impl Iterator<Item = Result<StepInfo>>) -> Result<Vec<StepInfo>> {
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

pub fn write_steps(out: &mut dyn Write, run: &RunInfo, steps: &[StepInfo]) -> io::Result<()> {
    let Some(last) = steps.last() else { return Ok(()) };
    let now = run.finished_at.unwrap_or_else(SystemTime::now);
    let span = (run.started_at, last.finished_at.unwrap_or(now));
    let headings = ["#", "STEP", "STATE", "ATTEMPTS", "START", "TOOK", "TIMELINE", "OUTCOME"];
    let (mut lines, mut shown) = (vec![headings.map(String::from).to_vec()], 0);
    let mut lanes = vec!["BRANCHES".to_owned()];
    for (step, drawn) in steps.iter().zip(draw_branches(steps)) {
        if step.number > shown + 1 {
            let mut gap = vec![String::new(); headings.len()];
            gap[1] = format!("({} more; use --all)", step.number - shown - 1);
            lines.push(gap);
            lanes.push(String::new());
        }
        shown = step.number;
        lanes.push(drawn);
        let end = step.finished_at.unwrap_or(now);
        lines.push(vec![
            if step.number == 0 { "-".into() } else { step.number.to_string() },
            text::escape(text::preview(step.name.as_bytes())),
            step.state.name().into(),
            if step.attempts == 0 { "-".into() } else { step.attempts.to_string() },
            format!("+{}", between(span.0, step.started_at)),
            between(step.started_at, end),
            bar(span, step.started_at, end),
            text::escape(summary(step.outcome.as_deref())),
        ]);
    }
    if steps.iter().any(|step| step.branch > 0) {
        lines.iter_mut().zip(lanes).for_each(|(line, drawn)| line.insert(1, drawn));
    }
    writeln!(out)?;
    write_columns(out, &lines)
}

/// For each step, the branches side by side: the number of its own, and a line for each other that
/// has steps both above and below. A lane is used again once its branch has ended.
fn draw_branches(steps: &[StepInfo]) -> Vec<String> {
    let last_rows: HashMap<u64, usize> =
        steps.iter().enumerate().map(|(row, step)| (step.branch, row)).collect();
    let width = last_rows.keys().max().unwrap_or(&0).to_string().len();
    let mut lanes = vec![Some(0)];
    let draw = |(row, &StepInfo { branch, .. })| {
        if !lanes.contains(&Some(branch)) {
            match lanes.iter().position(Option::is_none) {
                Some(free) => lanes[free] = Some(branch),
                None if lanes.len() < MAX_LANES => lanes.push(Some(branch)),
                None => {}
            }
        }
        let mut cells = Vec::from_iter(lanes.iter().map(|lane| match lane {
            Some(other) if *other != branch => "|".into(),
            Some(own) => own.to_string(),
            None => String::new(),
        }));
        if !lanes.contains(&Some(branch)) {
            cells.push(branch.to_string());
        }
        if branch > 0 && last_rows[&branch] == row {
            lanes.iter_mut().for_each(|lane| _ = lane.take_if(|it| *it == branch));
        }
        Vec::from_iter(cells.iter().map(|cell| format!("{cell:width$}"))).join(" ")
    };
    steps.iter().enumerate().map(draw).collect()
}

pub fn between(start: SystemTime, end: SystemTime) -> String {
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
