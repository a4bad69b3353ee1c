//! The values that pass between the API, a backend and the engine, and the limits on them.
//!
//! None of them is stored or sent as it stands, so any can gain a field: `engine::records` and
//! `backend::remote::wire` have the frozen forms. The public ones implement `serde`'s traits only
//! for the programs that use those.

mod browse;
mod claim;
mod commit;
pub mod features;
mod filter;
pub mod limits;
mod message;
mod passwords;
mod payload;
mod receipt;
pub mod refusals;
mod retry;
mod rows;
mod settings;
mod stop;
mod time;

pub use browse::{Cursor, Disposal, Page, Stats, Totals};
pub use claim::{Address, Claim, ClaimKey, ClaimRequest, Holder, Place, Selector, Tether};
pub use commit::{Commit, Committed, Due, Enqueue, FenceAction};
pub use filter::Filter;
pub use message::{
    Failure, GROUP_TAG, KEY_TAG, Message, MessageId, REASON_TAG, RESUMED_TAG, SLOT_TAG, Tags,
    key_from_tag, key_to_tag,
};
pub use passwords::hide_passwords;
pub use payload::{CHUNK_BYTES, Payload};
pub use receipt::Receipt;
pub use retry::{DEFAULT_MAX_BACKOFF, JOB_BACKOFF, JOB_MAX_ATTEMPTS, Release, Retry, pause_after};
pub use rows::{KeyRange, Observation, Row};
pub use settings::{
    DEFAULT_DEDUP_WINDOW, DEFAULT_MAX_ATTEMPTS, DROP_OLDEST, Rate, SETTINGS, Setting,
    SettingChange, SettingKind, SettingSpec, SettingValue, Settings,
};
pub use stop::Stop;
pub use time::{Micros, exactly, micros, parse_duration, system_time, wall_time};
#[cfg(feature = "cli")]
pub use time::{parse_time, parse_time_or_utc};
