//! The text format of Prometheus.

use std::io::{self, Write};
use std::time::SystemTime;

use super::counts::{Health, every_queue};
use crate::{Result, ScheduleInfo, Store};

/// One metric, and its value for each set of labels. It is a counter if its name ends in `_total`,
/// and otherwise a gauge.
pub struct Family {
    name: &'static str,
    help: &'static str,
    samples: Vec<(Vec<(&'static str, String)>, f64)>,
}

pub fn write(out: &mut dyn Write, families: &[Family]) -> io::Result<()> {
    families.iter().try_for_each(|family| family.write(out))
}

impl Family {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { name, help, samples } = self;
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
        // The format's third escape is for a newline, which a name cannot hold.
        let label = |(key, value): &(&str, String)| {
            format!("{key}=\"{}\"", value.replace('\\', r"\\").replace('"', r#"\""#))
        };
        for (labels, value) in samples {
            match Vec::from_iter(labels.iter().map(label)).join(",").as_str() {
                "" => writeln!(out, "{name} {value}"),
                labels => writeln!(out, "{name}{{{labels}}} {value}"),
            }?;
        }
        Ok(())
    }
}

pub fn of_queues(queues: &[Health]) -> Vec<Family> {
    let family = |&Metric { name, help, read }| {
        let sample =
            |queue: &Health| Some((vec![("queue", queue.counts.name.clone())], read(queue)?));
        Family { name, help, samples: queues.iter().filter_map(sample).collect() }
    };
    METRICS.iter().map(family).collect()
}

pub fn of_store(store: &Store) -> Result<Vec<Family>> {
    let queues = every_queue(store)?.into_iter().map(|name| Health::of(store, name));
    let mut families = of_queues(&queues.collect::<Result<Vec<_>>>()?);
    families.extend(of_jobs(store)?);
    Ok(families)
}

fn of_jobs(store: &Store) -> Result<Vec<Family>> {
    let mut runs = Vec::new();
    for queue in store.run_queues()? {
        for (state, count) in store.count_runs(&queue)? {
            runs.push((
                vec![("queue", queue.clone()), ("state", state.name().into())],
                count as f64,
            ));
        }
    }
    let workers = store.is_extensible()?.then(|| store.workers()).transpose()?;
    let schedules = store.schedules()?;
    let of_schedules = |name, help, read: fn(&ScheduleInfo) -> Option<f64>| {
        let sample = |it: &ScheduleInfo| Some((vec![("schedule", it.name.clone())], read(it)?));
        Family { name, help, samples: schedules.iter().filter_map(sample).collect() }
    };
    Ok(vec![
        Family { name: "lq_runs", help: "Runs that have not been pruned.", samples: runs },
        Family {
            name: "lq_workers",
            help: "Workers that have been heard from in the last 10 s.",
            samples: Vec::from_iter(workers.map(|all| (Vec::new(), all.len() as f64))),
        },
        of_schedules("lq_schedule_paused", "1 if the schedule is paused.", |it| {
            Some(it.next_at.is_none().into())
        }),
        of_schedules("lq_schedule_last_timestamp_seconds", "When it last fired.", |it| {
            it.last_at.map(unix_seconds)
        }),
        of_schedules("lq_schedule_next_timestamp_seconds", "When it is due to fire next.", |it| {
            it.next_at.map(unix_seconds)
        }),
    ])
}

fn unix_seconds(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// Something that each queue has.
struct Metric {
    name: &'static str,
    help: &'static str,
    read: fn(&Health) -> Option<f64>,
}

const METRICS: [Metric; 12] = [
    Metric {
        name: "lq_ready_messages",
        help: "Messages waiting to be dequeued.",
        read: |queue| Some(queue.counts.ready as f64),
    },
    Metric {
        name: "lq_claimed_messages",
        help: "Messages held by a transaction or a receipt.",
        read: |queue| Some(queue.counts.claimed as f64),
    },
    Metric {
        name: "lq_delayed_messages",
        help: "Messages that are not yet due.",
        read: |queue| Some(queue.counts.delayed as f64),
    },
    Metric {
        name: "lq_retrying_messages",
        help: "Those of the delayed that await another attempt.",
        read: |queue| Some(queue.retrying as f64),
    },
    Metric {
        name: "lq_behind_messages",
        help: "Messages waiting behind earlier ones of their group.",
        read: |queue| Some(queue.counts.behind as f64),
    },
    Metric {
        name: "lq_oldest_age_seconds",
        help: "The age of the oldest ready message, or 0 if there is none.",
        read: |queue| queue.oldest_age_seconds.or(Some(0.0)),
    },
    Metric {
        name: "lq_paused",
        help: "1 if the queue is paused.",
        read: |queue| Some(queue.paused.into()),
    },
    Metric {
        name: "lq_enqueued_total",
        help: "Messages that have entered the queue.",
        read: |queue| queue.enqueued.map(|count| count as f64),
    },
    Metric {
        name: "lq_committed_total",
        help: "Messages that a commit has consumed.",
        read: |queue| queue.committed.map(|count| count as f64),
    },
    Metric {
        name: "lq_failed_total",
        help: "Attempts that have failed.",
        read: |queue| queue.failed.map(|count| count as f64),
    },
    Metric {
        name: "lq_dead_lettered_total",
        help: "Messages that have gone to the dead queue.",
        read: |queue| queue.dead_lettered.map(|count| count as f64),
    },
    Metric {
        name: "lq_dropped_total",
        help: "Duplicates, and messages that were replaced or deleted to make room.",
        read: |queue| queue.dropped.map(|count| count as f64),
    },
];
