//! Keys, which are ordered as bytes.

use smallvec::SmallVec;

/// From 1 to 511 bytes, the first of which is not zero.
pub type Key = SmallVec<[u8; 40]>;

/// The first key after `key`.
pub fn successor(key: &[u8]) -> Key {
    let mut next = Key::from_slice(key);
    next.push(0);
    next
}

/// `a < b`. Keys are short and searches compare many, so this avoids the call to `memcmp`.
pub fn precedes(mut a: &[u8], mut b: &[u8]) -> bool {
    // Most keys in a short list differ in their first byte.
    if a.first() != b.first() {
        return a.first() < b.first();
    }
    while let (Some((x, rest_a)), Some((y, rest_b))) =
        (a.split_first_chunk(), b.split_first_chunk())
    {
        if x != y {
            return u64::from_be_bytes(*x) < u64::from_be_bytes(*y);
        }
        (a, b) = (rest_a, rest_b);
    }
    a.iter().lt(b)
}
