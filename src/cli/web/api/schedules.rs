//! Listing the schedules.

use serde::Serialize;

use crate::cli::json::{Described, Timestamp};
use crate::cli::web::call::Call;
use crate::cli::web::reply::Reply;
use crate::{Result, ScheduleInfo};

const UPCOMING: usize = 3;

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    schedule: Described<ScheduleInfo>,
    input_preview: String,
    upcoming: Vec<Timestamp>,
}

pub fn list(call: &Call) -> Result<Reply> {
    let show = |schedule: ScheduleInfo| {
        Ok(Shown {
            input_preview: schedule.input.clone(),
            upcoming: schedule.upcoming().take(UPCOMING).map(Timestamp).collect(),
            schedule: Described(schedule),
        })
    };
    call.page_of_all(call.store.schedules()?, |schedule| schedule.name.clone(), show)
}
