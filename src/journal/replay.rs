//! Reading a journal's steps in order, a page at a time.

use std::vec;

use super::layout::{self, JOURNAL, Journal, StepRecord};
use crate::Store;
use crate::error::Result;
use crate::types::{KeyRange, Row};

pub struct Replay {
    unread: KeyRange,
    page: vec::IntoIter<Row>,
    next: Option<StepRecord>,
}

impl Replay {
    pub fn from(journal: Journal, number: u64) -> Self {
        Self { unread: journal.steps_from(number), page: Vec::new().into_iter(), next: None }
    }

    /// For a journal that is known to have no steps.
    pub fn of_nothing() -> Self {
        let unread = KeyRange { start: Vec::new(), end: Some(Vec::new()) };
        Self { unread, page: Vec::new().into_iter(), next: None }
    }

    pub fn peek(&mut self, store: &Store) -> Result<Option<&StepRecord>> {
        if self.next.is_none() {
            if self.page.len() == 0 {
                self.page = layout::next_page(store, JOURNAL, &mut self.unread)?.into_iter();
            }
            self.next = self.page.next().map(|(_, row)| layout::decode(&row)).transpose()?;
        }
        Ok(self.next.as_ref())
    }

    pub fn take(&mut self, store: &Store) -> Result<Option<StepRecord>> {
        self.peek(store)?;
        Ok(self.next.take())
    }

    /// Makes `step` the next one again.
    pub fn put_back(&mut self, step: StepRecord) {
        self.next = Some(step);
    }
}
