//! Cutting long values short. What has been cut changes its name, so no program takes it for whole.

use crate::cli::json::BytesField;
use crate::cli::text;

/// For each item of a list.
pub const SHORT: usize = 4 << 10;
/// For something that is asked for by itself.
pub const LONG: usize = 256 << 10;

/// Leaves at most `limit` bytes of `field`, under the name `if_cut`. Says how many it had.
pub fn shorten(field: &mut BytesField, if_cut: &'static str, limit: usize) -> usize {
    let length = field.1.len();
    if length > limit {
        *field = BytesField(if_cut, text::start_of(&field.1, limit).to_vec());
    }
    length
}
