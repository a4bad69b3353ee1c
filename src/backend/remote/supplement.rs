//! What an answer has gained since release 0.1.0. It follows the frozen answer, where a client of
//! that release does not look, and a server of that release sends none. These are frozen too.

use std::mem::take;
use std::time::Duration;

use super::Travels;
use crate::types::{Claim, Committed, Failure, Message, MessageId, Page, Settings, Stats, Totals};

pub trait Supplemented: Travels {
    type Supplement: Travels;

    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    fn take_supplement(&mut self) -> Self::Supplement;

    fn add_supplement(&mut self, supplement: Self::Supplement);
}

impl Supplemented for Message {
    type Supplement = (Option<String>, Vec<Failure>);

    fn take_supplement(&mut self) -> Self::Supplement {
        (self.group.take(), take(&mut self.failures))
    }

    fn add_supplement(&mut self, supplement: Self::Supplement) {
        (self.group, self.failures) = supplement;
    }
}

impl Supplemented for Claim {
    type Supplement = Option<String>;

    fn take_supplement(&mut self) -> Self::Supplement {
        self.host.take()
    }

    fn add_supplement(&mut self, host: Self::Supplement) {
        self.host = host;
    }
}

impl Supplemented for Stats {
    type Supplement = (u64, Option<Totals>);

    fn take_supplement(&mut self) -> Self::Supplement {
        (self.behind, self.totals)
    }

    fn add_supplement(&mut self, supplement: Self::Supplement) {
        (self.behind, self.totals) = supplement;
    }
}

impl Supplemented for Settings {
    type Supplement = (u32, Duration);

    fn take_supplement(&mut self) -> Self::Supplement {
        (self.worker_max_attempts, self.worker_backoff)
    }

    fn add_supplement(&mut self, supplement: Self::Supplement) {
        (self.worker_max_attempts, self.worker_backoff) = supplement;
    }
}

impl Supplemented for Committed {
    type Supplement = Option<Vec<MessageId>>;

    fn take_supplement(&mut self) -> Self::Supplement {
        self.duplicates.take()
    }

    fn add_supplement(&mut self, duplicates: Self::Supplement) {
        self.duplicates = duplicates;
    }
}

impl Supplemented for Page {
    type Supplement = <Vec<Message> as Supplemented>::Supplement;

    fn take_supplement(&mut self) -> Self::Supplement {
        self.messages.take_supplement()
    }

    fn add_supplement(&mut self, supplement: Self::Supplement) {
        self.messages.add_supplement(supplement);
    }
}

impl<T: Supplemented> Supplemented for Vec<T> {
    type Supplement = Vec<T::Supplement>;

    fn take_supplement(&mut self) -> Self::Supplement {
        self.iter_mut().map(T::take_supplement).collect()
    }

    fn add_supplement(&mut self, supplements: Self::Supplement) {
        self.iter_mut().zip(supplements).for_each(|(item, more)| item.add_supplement(more));
    }
}
