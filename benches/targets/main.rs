//! Measures libqueue against its targets. `benches/run GROUP...` runs only some groups.
//!
//! Rates on a shared machine swing from minute to minute. So the things to be compared take turns
//! over several rounds, and a figure is the median of the rounds' ratios.

mod bridge;
mod flow;
mod footprint;
mod jobs;
mod journal;
mod peers;
mod postgres;
mod python;
mod remote;
mod report;
mod scale;
mod shell;
#[path = "../../tests/support/mod.rs"]
mod support;
mod web;
mod workload;

const GROUPS: [(&str, fn()); 18] = [
    ("peers", peers::run),
    ("python", python::run),
    ("journal", journal::run),
    ("jobs", jobs::run),
    ("concurrency", journal::concurrency),
    ("listing", jobs::listing),
    ("scripts", journal::scripts),
    ("backlog", scale::backlogs),
    ("joins", scale::joins),
    ("queues", scale::many_queues),
    ("flow", flow::run),
    ("memory", footprint::memory),
    ("disk", footprint::disk),
    ("shell", shell::run),
    ("web", web::run),
    ("remote", remote::run),
    ("bridge", bridge::run),
    ("postgres", postgres::run),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if footprint::play_child(&wanted) {
        return;
    }
    let names = GROUPS.map(|(name, _)| name);
    assert!(wanted.iter().all(|name| names.contains(&&**name)), "the groups are {names:?}");
    for (name, run) in GROUPS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            report::begin(name);
            run();
        }
    }
}
