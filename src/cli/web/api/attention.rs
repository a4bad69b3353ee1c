//! What needs a person, the most urgent first.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::cli::counts::every_queue;
use crate::cli::web::call::Call;
use crate::cli::web::reply::{self, Reply};
use crate::cli::web::sampler::Sample;
use crate::journal::{RUN_TAG, queue_in_the_store};
use crate::types::limits::DEAD_SUFFIX;
use crate::{ErrorKind, Filter, Result, RunFilter, RunState, Stats, Store, WorkerInfo};

const MAX_OF_A_KIND: usize = 50;
const RECENT_FAILURES: Duration = Duration::from_secs(24 * 3600);
const MAX_COUNTED_FAILURES: usize = 100;
/// Runs that no worker takes gather at the front of their queue, so only those are looked at.
const FOREMOST_RUNS: usize = 10;
/// How far back growth and consumers are looked for, in samples.
const RECENT_SAMPLES: usize = 30;
const LEAST_GROWTH: u64 = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    BlockedRuns,
    FailedRuns,
    DeadLetters,
    NoWorker,
    Growing,
    Paused,
}

#[derive(Serialize)]
struct Concern {
    kind: Kind,
    queue: Option<String>,
    run_queue: Option<String>,
    count: u64,
    /// Those of the runs that have no worker.
    workflows: BTreeSet<String>,
}

impl Concern {
    fn new(kind: Kind, count: u64) -> Self {
        Self { kind, queue: None, run_queue: None, count, workflows: BTreeSet::new() }
    }
}

pub fn list(call: &Call) -> Result<Reply> {
    let (store, mut all) =
        (call.store, vec![Concern::new(Kind::FailedRuns, failures(call.store)?)]);
    for name in store.run_queues()? {
        let of_it = |concern| Concern { run_queue: Some(name.clone()), ..concern };
        all.extend(about_runs(call, &name)?.into_iter().map(of_it));
    }
    let workers = store.workers()?;
    for name in every_queue(store)? {
        let of_it = |concern| Concern { queue: Some(name.clone()), ..concern };
        all.extend(about_messages(call, &name, &workers)?.map(of_it));
    }
    all.retain(|concern| concern.count > 0);
    all.sort_by_key(|concern| concern.kind);
    let kinds = all.chunk_by(|one, other| one.kind == other.kind);
    reply::json(&Vec::from_iter(kinds.flat_map(|kind| kind.iter().take(MAX_OF_A_KIND))))
}

fn failures(store: &Store) -> Result<u64> {
    let filter = RunFilter {
        state: Some(RunState::Failed),
        since: SystemTime::now().checked_sub(RECENT_FAILURES),
        newest_first: true,
        ..RunFilter::default()
    };
    Ok(store.runs(&filter, None, MAX_COUNTED_FAILURES)?.len() as u64)
}

fn about_runs(call: &Call, name: &str) -> Result<Vec<Concern>> {
    let (store, queue) = (call.store, queue_in_the_store(name));
    let [(_, ready), _, _, (_, blocked)] = store.count_unfinished_runs(name)?;
    let workflows = unserved_workflows(store, &queue)?;
    let pace = if store.settings(&queue)?.paused {
        Concern::new(Kind::Paused, ready)
    } else if !workflows.is_empty() {
        Concern { workflows, ..Concern::new(Kind::NoWorker, ready) }
    } else {
        Concern::new(Kind::Growing, growth(&recent_samples(call, &queue)))
    };
    Ok(vec![Concern::new(Kind::BlockedRuns, blocked), pace])
}

fn unserved_workflows(store: &Store, queue: &str) -> Result<BTreeSet<String>> {
    let foremost = store.peek(queue, &Filter::new(), None, FOREMOST_RUNS)?.messages;
    let ready = foremost.iter().filter(|message| message.due_at.is_none());
    let mut workflows = BTreeSet::new();
    for id in ready.filter_map(|message| message.tags.get(RUN_TAG)) {
        match store.run_info(id) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            run => workflows.extend(Some(run?).filter(|it| it.needs_worker).map(|it| it.workflow)),
        }
    }
    Ok(workflows)
}

fn about_messages(call: &Call, queue: &str, workers: &[WorkerInfo]) -> Result<Option<Concern>> {
    let stats = call.store.stats(queue)?;
    let backlog = stats.ready + stats.behind;
    if backlog == 0 {
        return Ok(None);
    }
    let samples = recent_samples(call, queue);
    let serves =
        |it: &WorkerInfo| it.workflows.is_empty() && it.queues.iter().any(|it| it == queue);
    Ok(Some(if queue.ends_with(DEAD_SUFFIX) {
        Concern::new(Kind::DeadLetters, backlog)
    } else if call.store.settings(queue)?.paused {
        Concern::new(Kind::Paused, backlog)
    } else if !workers.iter().any(serves) && !shows_a_consumer(&stats, &samples) {
        Concern::new(Kind::NoWorker, backlog)
    } else {
        Concern::new(Kind::Growing, growth(&samples))
    }))
}

fn recent_samples(call: &Call, queue: &str) -> Vec<Sample> {
    let mut samples = call.site.sampler.samples_of(queue);
    samples.split_off(samples.len().saturating_sub(RECENT_SAMPLES))
}

/// A program that only dequeues is not among the workers, but its claims and commits show.
fn shows_a_consumer(now: &Stats, samples: &[Sample]) -> bool {
    let handled = |stats: &Stats| stats.totals.map(|totals| totals.committed + totals.failed);
    now.claimed > 0 || samples.first().is_some_and(|then| handled(&then.stats) != handled(now))
}

/// By how much the backlog grew, if its low point rose from each third of `samples` to the next.
/// One burst raises it only once.
fn growth(samples: &[Sample]) -> u64 {
    let thirds = samples.rchunks_exact((samples.len() / 3).max(1));
    match Vec::from_iter(thirds.filter_map(|part| part.iter().map(Sample::backlog).min()))[..] {
        [last, middle, first, ..] if first < middle && middle < last => {
            Some(last - first).filter(|&growth| growth >= LEAST_GROWTH).unwrap_or(0)
        }
        _ => 0,
    }
}
