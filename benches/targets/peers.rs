//! The C library beside a bare log, bare LMDB and SQLite, through `cycle.c`.

use std::process::Command;

use crate::report::Target::{self, AtLeast};
use crate::report::{figure, median, ratio, take_many_turns, take_turns};
use crate::workload::{figures_printed_by, scratch};

const ENGINES: [&str; 4] = ["libqueue", "floor", "sqlite", "lmdb"];

pub fn run() {
    let none = Target::None;
    compare("", 1, [AtLeast(0.9), AtLeast(1.8), none], none);
    compare("", 16, [AtLeast(0.7), AtLeast(10.0), none], AtLeast(0.5));
    compare("", 64, [AtLeast(0.4), none, none], none);
    compare("-nosync", 1, [none, AtLeast(10.0), none], none);
    compare("-nosync", 16, [none; 3], none);
}

fn compare(variant: &str, processes: u32, targets: [Target; 3], fairness: Target) {
    let program = std::env::var("LQ_BENCH_CYCLE").expect("benches/run builds cycle.c and names it");
    let mut shares = Vec::new();
    let measure = |who: usize| {
        let directory = scratch();
        let arguments = [format!("{}{variant}", ENGINES[who]), processes.to_string(), "1".into()];
        let figures =
            figures_printed_by(Command::new(&program).arg(directory.path()).args(arguments));
        shares.extend((who == 0).then_some(figures[1]));
        figures[0]
    };
    let is_close = variant.is_empty() && processes <= 16;
    let rounds: Vec<[f64; 4]> =
        if is_close { take_many_turns(measure) } else { take_turns(measure) };
    let setting = format!(
        "{}, {processes:>2} at once",
        if variant.is_empty() { "synced" } else { "sync off" }
    );
    for (who, target) in (1..).zip(targets) {
        ratio(&format!("{setting}: against {}", ENGINES[who]), &rounds, who, target);
    }
    if processes > 1 {
        figure(
            &format!("{setting}: the slowest process against the mean"),
            median(shares),
            "x",
            fairness,
        );
    }
}
