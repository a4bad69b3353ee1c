//! Adding, changing and listing schedules.

use super::record::{SCHEDULES, ScheduleRecord};
use super::{Schedule, ScheduleInfo};
use crate::error::Result;
use crate::journal::{self, TIMERS, atomically};
use crate::types::limits::check_journal_name;
use crate::types::{KeyRange, Setting};
use crate::{Store, Transaction};

impl Store {
    /// Adds a schedule, or replaces the one of that name. That keeps a pause, and its next time if
    /// its times are as they were. It needs format 2.
    ///
    /// Any worker fires it, and so do `lq serve` and `lq schedule run`.
    pub fn add_schedule(&self, name: &str, schedule: &Schedule) -> Result<()> {
        self.put_schedule(name, schedule, None).map(drop)
    }

    /// Deletes a schedule. The runs that it has started go on.
    pub fn remove_schedule(&self, name: &str) -> Result<()> {
        atomically(self, |txn| remove(ScheduleRecord::read(txn, name)?, txn, name))
    }

    /// Keeps a schedule from firing. The times that pass meanwhile do not count as missed.
    pub fn pause_schedule(&self, name: &str) -> Result<()> {
        atomically(self, |txn| {
            let mut record = ScheduleRecord::read(txn, name)?;
            record.clear_timer(txn, name)?;
            record.write(txn, name)
        })
    }

    /// Lets a schedule that is paused fire again, from its next time on.
    pub fn resume_schedule(&self, name: &str) -> Result<()> {
        atomically(self, |txn| match ScheduleRecord::read(txn, name)? {
            record if record.next.is_none() => begin(record, txn, name),
            _ => Ok(()),
        })
    }

    /// Fires a schedule now, even if it is paused, and returns the id of the run or the message.
    /// Its next time stays as it is.
    pub fn trigger_schedule(&self, name: &str) -> Result<String> {
        atomically(self, |txn| {
            let mut record = ScheduleRecord::read(txn, name)?;
            let id = record.act(txn, name, self.backend().now())?;
            record.write(txn, name).map(|()| id)
        })
    }

    /// The schedules, in the order of their names.
    pub fn schedules(&self) -> Result<Vec<ScheduleInfo>> {
        let (mut unread, mut all) = (KeyRange::under(&[], None), Vec::new());
        while !unread.is_empty() {
            for (name, row) in journal::next_page(self, SCHEDULES, &mut unread)? {
                let record: ScheduleRecord = journal::decode(&row)?;
                all.push(record.describe(String::from_utf8_lossy(&name).into_owned()));
            }
        }
        Ok(all)
    }

    /// Adds or replaces the schedule that a function in `module` declares. False if one of that name
    /// is somebody else's, which is left alone.
    #[doc(hidden)]
    pub fn declare_schedule(&self, name: &str, schedule: &Schedule, module: &str) -> Result<bool> {
        self.put_schedule(name, schedule, Some(module))
    }

    /// Deletes a schedule that `module` no longer declares, if it is still that one's.
    #[doc(hidden)]
    pub fn retract_schedule(&self, name: &str, module: &str) -> Result<()> {
        atomically(self, |txn| match ScheduleRecord::find(txn, name)? {
            Some(record) if record.module.as_deref() == Some(module) => remove(record, txn, name),
            _ => Ok(()),
        })
    }

    fn put_schedule(&self, name: &str, schedule: &Schedule, module: Option<&str>) -> Result<bool> {
        check_journal_name("schedule", name)?;
        let (definition, module) =
            (schedule.definition(self.backend().now())?, module.map(String::from));
        self.require_extensible("schedules")?;
        // However many workers die while they hold a timer, it must not become a dead letter.
        if self.settings(TIMERS)?.max_attempts > 0 {
            self.backend().configure(TIMERS, &[Setting::MaxAttempts(Some(0)).into()])?;
        }
        atomically(self, |txn| {
            let (definition, module) = (definition.clone(), module.clone());
            let Some(mut record) = ScheduleRecord::find(txn, name)? else {
                return begin(
                    ScheduleRecord { definition, module, next: None, last: None },
                    txn,
                    name,
                )
                .map(|()| true);
            };
            if module.is_some() && record.module != module {
                return Ok(false);
            }
            let has_other_times =
                record.definition.timing != definition.timing && record.next.is_some();
            (record.definition, record.module) = (definition, module);
            if has_other_times {
                record.clear_timer(txn, name)?;
                return begin(record, txn, name).map(|()| true);
            }
            record.write(txn, name).map(|()| true)
        })
    }
}

fn begin(mut record: ScheduleRecord, txn: &mut Transaction, name: &str) -> Result<()> {
    let now = txn.store().backend().now();
    record.set_timer(txn, name, record.definition.timing.next(now, now)?)?;
    record.write(txn, name)
}

fn remove(mut record: ScheduleRecord, txn: &mut Transaction, name: &str) -> Result<()> {
    record.clear_timer(txn, name)?;
    journal::table(txn, SCHEDULES)?.delete(name)
}
