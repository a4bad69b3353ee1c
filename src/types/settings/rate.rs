//! A rate limit, as people write it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::types::{Micros, exactly, micros, parse_duration};

/// At most `count` in any `window`. Neither is zero.
#[derive(Clone, Copy)]
pub struct Rate {
    pub count: u32,
    pub window: Micros,
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |fault: &str| {
            Error::invalid(format_args!(
                "{text:?} {fault}; write a rate such as 5/s, 300/min or 100/10m, or off"
            ))
        };
        let (count, window) = text.split_once('/').ok_or_else(|| refuse("has no \"/\""))?;
        let count = count.trim().parse().ok().filter(|&count| count > 0);
        let count = count.ok_or_else(|| refuse("needs a whole count from 1 to 4294967295"))?;
        let window = window.trim();
        let one = if window.starts_with(char::is_alphabetic) { "1" } else { "" };
        let window = parse_duration(&[one, window].concat()).ok().map(micros).filter(|&it| it > 0);
        Ok(Self {
            count,
            window: window.ok_or_else(|| refuse("needs a length of time after \"/\""))?,
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let window = exactly(Duration::from_micros(self.window));
        let unit = window.strip_prefix('1').filter(|unit| unit.chars().all(char::is_alphabetic));
        write!(formatter, "{}/{}", self.count, unit.unwrap_or(&window))
    }
}
