//! Fuzzes the parser that `$PARSER` names, after putting its samples in the folder `$CORPUS`.
#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use queue::fuzzing::{self, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| match &*env::var("PARSER").unwrap() {
    "log-records" => fuzzing::LOG_RECORDS,
    "9p" => fuzzing::NINE_P,
    "remote-calls" => fuzzing::REMOTE_CALLS,
    "import" => fuzzing::IMPORT,
    other => panic!("there is no parser {other:?}"),
});

fn write_samples() {
    for (number, sample) in (TARGET.samples)().into_iter().enumerate() {
        fs::write(format!("{}/sample-{number}", env::var("CORPUS").unwrap()), sample).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: write_samples(), |input: &[u8]| {
    (TARGET.check)(input);
});
