//! The recent past of each queue, for the charts. It is kept in memory, so looking writes nothing.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use crate::journal::queue_in_the_store;
use crate::mutex::lock;
use crate::types::limits::users_own;
use crate::{Result, Stats, Store};

const INTERVAL: Duration = Duration::from_secs(2);
const KEPT: usize = 150;
const MAX_QUEUES: usize = 2000;
/// The pause is at least this many times as long as a round took, so that workers keep the store.
const REST_AFTER_A_ROUND: u32 = 50;

#[derive(Clone, Copy)]
pub struct Sample {
    pub at: SystemTime,
    pub stats: Stats,
    pub oldest_age: Option<Duration>,
}

impl Sample {
    /// What could be taken now, or as soon as its group lets it.
    pub fn backlog(&self) -> u64 {
        self.stats.ready + self.stats.behind
    }
}

/// By each queue's name in the store, the oldest first.
#[derive(Default)]
pub struct Sampler(Mutex<HashMap<String, VecDeque<Sample>>>);

impl Sampler {
    pub fn run(&self, store: &Store) {
        loop {
            let began = Instant::now();
            // An outage leaves a gap in the charts. The page's own calls report it.
            let rest = self.sample_all(store).map(|()| began.elapsed() * REST_AFTER_A_ROUND);
            thread::sleep(rest.unwrap_or_default().max(INTERVAL));
        }
    }

    pub fn samples_of(&self, queue_in_the_store: &str) -> Vec<Sample> {
        lock(&self.0).get(queue_in_the_store).into_iter().flatten().copied().collect()
    }

    fn sample_all(&self, store: &Store) -> Result<()> {
        let of_runs = store.run_queues()?.into_iter().map(|name| queue_in_the_store(&name));
        let mut round = Vec::new();
        for name in of_runs.chain(users_own(store.queues()?)).take(MAX_QUEUES) {
            let (stats, oldest_age) = (store.stats(&name)?, store.oldest_age(&name)?);
            round.push((name, Sample { at: SystemTime::now(), stats, oldest_age }));
        }
        let mut all = lock(&self.0);
        let mut earlier = std::mem::take(&mut *all);
        for (name, sample) in round {
            let mut samples = earlier.remove(&name).unwrap_or_default();
            samples.push_back(sample);
            samples.drain(..samples.len().saturating_sub(KEPT));
            all.insert(name, samples);
        }
        Ok(())
    }
}
