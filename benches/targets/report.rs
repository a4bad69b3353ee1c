//! Taking turns, and printing figures beside their targets.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;

static FIGURES: Mutex<Option<File>> = Mutex::new(None);

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

/// Each round's result of each of `N` contenders. Who goes first changes every round.
pub fn take_turns<const N: usize>(measure: impl FnMut(usize) -> f64) -> Vec<[f64; N]> {
    in_rounds(9, measure)
}

/// For what takes long enough to even out by itself.
pub fn take_long_turns<const N: usize>(measure: impl FnMut(usize) -> f64) -> Vec<[f64; N]> {
    in_rounds(3, measure)
}

pub fn in_rounds<const N: usize>(
    count: usize,
    mut measure: impl FnMut(usize) -> f64,
) -> Vec<[f64; N]> {
    let round = |first| {
        let mut results = [0.0; N];
        (first..first + N).for_each(|turn| results[turn % N] = measure(turn % N));
        results
    };
    (0..count).map(round).collect()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints how the rate of the first contender compares with that of the contender `other`.
pub fn ratio<const N: usize>(label: &str, rounds: &[[f64; N]], other: usize, target: Target) {
    let [ours, theirs] = [0, other].map(|who| median(rounds.iter().map(|round| round[who])));
    let ratio = median(rounds.iter().map(|round| round[0] / round[other]));
    print(label, &format!("{ours:.0} to {theirs:.0}"), ratio, "x", target);
}

pub fn figure(label: &str, value: f64, unit: &str, target: Target) {
    print(label, "", value, unit, target);
}

/// Announces `group`, whose figures replace its earlier ones for `benches/publish.py`.
pub fn begin(group: &str) {
    println!("\n{group}");
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(group).with_extension("tsv");
    *FIGURES.lock().unwrap() = Some(File::create(path).unwrap());
}

fn print(label: &str, rates: &str, value: f64, unit: &str, target: Target) {
    let verdict = |holds| if holds { "" } else { ": MISSED" };
    let target = match target {
        Target::AtLeast(bound) => format!("{bound}{unit} or more{}", verdict(value >= bound)),
        Target::AtMost(bound) => format!("{bound}{unit} or less{}", verdict(value <= bound)),
        Target::None => String::new(),
    };
    println!("  {label:<62}{rates:>18}{value:>8.2}{unit:<5}{target}");
    let mut file = FIGURES.lock().unwrap();
    writeln!(file.as_mut().unwrap(), "{label}\t{rates}\t{value:.2}\t{unit}\t{target}").unwrap();
}
