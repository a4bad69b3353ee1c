//! What each of our parsers must do with any bytes at all.
//!
//! `make fuzz` searches for a counterexample, and `make test` tries seeded changes to the samples.

mod calls;
mod exports;
mod records;
mod sessions;

use std::path::Path;

use tempfile::TempDir;

use crate::engine::{Finding, survey};
use crate::storage::Image;
use crate::{EnqueueOptions, OpenOptions, Store};

pub struct Target {
    /// Panics at a fault. Says whether the parser accepted the input.
    pub check: fn(&[u8]) -> bool,
    /// Sound inputs to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
}

pub const LOG_RECORDS: Target = Target { check: records::check, samples: records::samples };
pub const NINE_P: Target = Target { check: sessions::check, samples: sessions::samples };
pub const REMOTE_CALLS: Target = Target { check: calls::check, samples: calls::samples };
pub const IMPORT: Target = Target { check: exports::check, samples: exports::samples };

fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

/// Has a message in each of the queues `q` and `r`, with the tag `a=b`.
fn small_store(path: &Path) -> Store {
    let store = OpenOptions::new().sync(false).open(path).unwrap();
    for queue in ["q", "r"] {
        store.enqueue(queue, "body", EnqueueOptions::new().tag("a", "b")).unwrap();
    }
    store
}

fn assert_sound(path: &Path) {
    let mut report = |finding| match finding {
        Finding::Fault(fault) => panic!("{fault}"),
        Finding::Item(_) => Ok(()),
    };
    survey(&Image::read(path).unwrap(), &mut report).unwrap();
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn changed(sample: &[u8], rng: &mut Rng) -> Vec<u8> {
        let mut bytes = sample.to_vec();
        for _ in 0..rng.u8(1..3) {
            let at = rng.usize(..bytes.len());
            let span = at..bytes.len().min(at + rng.usize(1..12));
            match rng.u8(..8) {
                0..3 => bytes[at] ^= 1 << rng.u8(..8),
                3 => bytes[at] = rng.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap(),
                4 => rng.fill(&mut bytes[span]),
                5 => drop(bytes.splice(at..at, bytes[span].to_vec())),
                6 => drop(bytes.splice(at..at, [0xff; 9])),
                _ => drop(bytes.drain(span.start.max(1)..span.end)),
            }
        }
        bytes
    }

    fn holds_for_changed_samples(target: Target, trials: usize) {
        let (samples, mut rng) = ((target.samples)(), Rng::with_seed(7));
        assert!(samples.iter().all(|sample| (target.check)(sample)), "a sample is refused");
        let inputs = samples.iter().cycle().take(trials).map(|sample| changed(sample, &mut rng));
        let accepted = inputs.filter(|input| (target.check)(input)).count();
        assert!(0 < accepted && accepted < trials, "{accepted} of {trials} were accepted");
    }

    #[test]
    fn a_log_yields_only_the_records_that_were_written() {
        holds_for_changed_samples(LOG_RECORDS, 50_000);
    }

    #[test]
    fn no_9p_session_harms_the_server_or_the_store() {
        holds_for_changed_samples(NINE_P, 400);
    }

    #[test]
    fn no_remote_call_harms_the_server_or_the_store() {
        holds_for_changed_samples(REMOTE_CALLS, 600);
    }

    #[test]
    fn an_import_gives_a_sound_store_or_a_reason() {
        holds_for_changed_samples(IMPORT, 400);
    }
}
