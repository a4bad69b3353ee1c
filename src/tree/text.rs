//! The tree's small languages: the names of tag folders and rows, and files of `key=value` lines.

use percent_encoding::{percent_decode_str, percent_encode_byte};

use crate::types::{SettingKind, SettingValue, parse_duration, parse_time};
use crate::{EnqueueOptions, Error, Failure, Filter, Message, Result, Tags};

/// Percent-encodes `%`, control characters, what is not UTF-8, and `special`.
pub fn encode(bytes: impl AsRef<[u8]>, special: &str) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            if character == '%' || character.is_control() || special.contains(character) {
                text.extend(character.to_string().bytes().map(percent_encode_byte));
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().iter().copied().map(percent_encode_byte));
    }
    text
}

pub fn file_name(key: &[u8]) -> String {
    encode(key, if matches!(key, b"." | b"..") { "." } else { "/" })
}

pub fn decode(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}

pub fn decode_text(text: &str) -> Result<String> {
    String::from_utf8(decode(text))
        .map_err(|_| Error::invalid(format_args!("{text:?} is not UTF-8")))
}

/// The lines that are not blank, without their ends or a byte order mark.
pub fn lines(bytes: &[u8]) -> Result<impl Iterator<Item = &str>> {
    let text = str::from_utf8(bytes).map_err(|_| Error::invalid("the lines are not UTF-8"))?;
    let lines = text.split(['\r', '\n']).map(|line| line.trim_start_matches('\u{feff}'));
    Ok(lines.filter(|line| !line.trim().is_empty()))
}

fn split_pair(text: &str) -> Result<(&str, &str)> {
    text.split_once('=').ok_or_else(|| Error::invalid(format_args!("{text:?} is not KEY=VALUE")))
}

/// Reads the name of a tag folder: `K=V,K=PREFIX*`.
pub fn parse_filter(name: &str) -> Result<Filter> {
    let mut filter = Filter::new();
    for condition in name.split(',') {
        let (key, value) = split_pair(condition)?;
        match value.strip_suffix('*') {
            Some(prefix) => filter.prefix(decode_text(key)?, decode_text(prefix)?),
            None => filter.matching(decode_text(key)?, decode_text(value)?),
        };
    }
    filter.check().map(|()| filter)
}

/// The tags that a tag folder gives to a new message.
pub fn tags_of(filter: &Filter) -> Result<Tags> {
    (filter.exact_tags()).ok_or_else(|| {
        Error::invalid("a new message cannot be given an id, or a tag that is a prefix; write a final * as %2A")
    })
}

/// What `meta/N` shows of a claim.
pub fn meta(Message { id, attempt, priority, tags, group, failures, .. }: &Message) -> String {
    let group = group.iter().map(|group| format!("group={}\n", encode(group, "")));
    let tags =
        tags.iter().map(|(key, value)| format!("tag.{}={}\n", encode(key, "="), encode(value, "")));
    let failures = failures.iter().map(|Failure { at, host, pid, cause }| {
        let at = humantime::format_rfc3339_millis(*at);
        format!("failure={at} {} {pid} {}\n", encode(host, " "), encode(cause, ""))
    });
    format!("id={id}\nattempt={attempt}\npriority={priority}\n")
        + &group.chain(tags).chain(failures).collect::<String>()
}

/// Lays what has been written to `meta/N` over `options`.
pub fn apply_meta(meta: &[u8], options: &mut EnqueueOptions) -> Result<()> {
    for line in lines(meta)? {
        let (name, value) = split_pair(line.trim_start())?;
        match (&*name.trim_end().to_lowercase(), name.split_once('.')) {
            (_, Some((tag, key))) if tag.eq_ignore_ascii_case("tag") => {
                options.tag(decode_text(key)?, decode_text(value)?)
            }
            ("priority", _) => options.priority(value.trim().parse().map_err(|_| {
                Error::invalid(format_args!("{value:?} is not a priority, such as 5 or -1"))
            })?),
            ("delay", _) => options.delay(parse_duration(value)?),
            ("at", _) => options.at(parse_time(value)?),
            ("group", _) => options.group(decode_text(value)?),
            ("replace", _) => options
                .replace(SettingKind::Switch.parse(value)? == Some(SettingValue::Switch(true))),
            ("ttl", _) => options.ttl(parse_duration(value)?),
            ("key", _) => options.key(decode(value)),
            _ => {
                return Err(Error::invalid(format_args!(
                    "there is no option {name:?}; a new message has tag.KEY, priority, delay, at, \
                     ttl, group, key and replace"
                )));
            }
        };
    }
    Ok(())
}
