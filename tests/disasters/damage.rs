//! Random damage to a closed store never gives wrong data silently, and `lq check` sees it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use fastrand::Rng;
use queue::{DequeueOptions, EnqueueOptions, Filter, Result, Store};
use xxhash_rust::xxh3::xxh3_64;

use crate::ledger::{self, Worker};
use crate::stage::{Stage, Word, say, unsynced};
use crate::{assert_passes_check, in_memory, lq, times};

const FILES: [&str; 4] = ["data.mdb", "log", "index", "libqueue.format"];

/// All that a program can learn from the store, also after writing to it.
fn contents(path: &Path) -> Result<u64> {
    let (store, mut seen) = (Store::open(path)?, Vec::new());
    for name in store.tables()? {
        let mut txn = store.begin();
        seen.push(format!("{name} {:?}", txn.table(&name)?.scan("", None, usize::MAX)?));
    }
    store.enqueue("checkpoint", vec![0; 2 << 20], &EnqueueOptions::new())?;
    store.remove("checkpoint")?;
    for name in store.queues()? {
        seen.push(format!("{name} {:?} {:?}", store.stats(&name)?, store.settings(&name)?));
        let mut tagged = Filter::new();
        for filter in [&Filter::new(), tagged.prefix("name", "")] {
            let messages = store.peek(&name, filter, None, usize::MAX)?.messages;
            seen.extend(
                messages.iter().map(|it| format!("{} {:?} {}", it.id, it.tags, xxh3_64(&it.body))),
            );
        }
    }
    seen.push(
        store.begin().dequeue_many("left", 1, 10_000, &DequeueOptions::new())?.len().to_string(),
    );
    Ok(xxh3_64(seen.join("\n").as_bytes()))
}

/// Returns the first byte that it changed or cut off.
fn damage(bytes: &mut Vec<u8>, used: usize, rng: &mut Rng) -> usize {
    // Half of it goes for the starts of pages, where their structure is.
    let anywhere = rng.usize(..used);
    let at = if rng.bool() {
        anywhere
    } else {
        (anywhere / 4096 * 4096 + rng.usize(..160)).min(used - 1)
    };
    let run = |length: usize, aligned: bool| {
        let start = if aligned { at / length * length } else { at };
        start..(start + length).min(bytes.len())
    };
    let (sector, page, short) = (run(512, true), run(4096, true), run(rng.usize(1..64), false));
    match rng.u8(..8) {
        0..3 => bytes[at] ^= 1 << rng.u8(..8),
        3 | 4 => rng.fill(&mut bytes[short]),
        5 => return (sector.start, bytes[sector].fill(0)).0,
        6 => return (page.start, rng.fill(&mut bytes[page])).0,
        _ => bytes.truncate(at),
    }
    at
}

fn lay_out(path: &Path, files: &[Vec<u8>; 4], used: [usize; 4]) {
    let _ = fs::remove_dir_all(path);
    fs::create_dir(path).unwrap();
    for ((name, bytes), used) in FILES.iter().zip(files).zip(used) {
        let mut file = File::create(path.join(name)).unwrap();
        file.write_all(&bytes[..bytes.len().min(used + 8192)]).unwrap();
        file.set_len(bytes.len() as u64).unwrap();
    }
}

#[test]
fn damage_is_never_silent_and_is_flagged_by_check() {
    let stage = Stage::new(|_, path| match contents(path.as_ref()) {
        Ok(digest) => say(digest),
        Err(error) => say(error.kind().name()),
    });
    let store = unsynced(&stage.path());
    ledger::prepare(&store);
    let mut worker = Worker::new(store.clone(), 5, u32::MAX);
    for round in 0..4 {
        (0..100).for_each(|_| worker.work(&mut |_| {}).unwrap());
        for number in 0..100_u64 {
            let mut options = EnqueueOptions::new();
            options.tag("name", number.to_string()).key(format!("{round} {number}"));
            store.enqueue("backlog", vec![round; 10 << (number % 11)], &options).unwrap();
        }
        // A writer that died makes the next one begin with a checkpoint. The last round stays in the log.
        if round < 3 {
            let index = File::options().write(true).open(stage.path().join("index")).unwrap();
            index.write_all_at(&[1], Word::Dirty as u64).unwrap();
        }
    }
    drop((worker, store));
    // All that is in the log is before its last sync group, which then holds nothing that shows.
    let store = Store::open(stage.path()).unwrap();
    store.stats("left").unwrap();
    store.configure("left", &[]).unwrap();
    let last_group = stage.read(Word::Written) as usize & 0xff_ffff;
    store.configure("left", &[]).unwrap();
    drop(store);

    let files = FILES.map(|name| fs::read(stage.path().join(name)).unwrap());
    let mut used =
        files.each_ref().map(|bytes| bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1);
    let (scratch, mut rng, written) = (in_memory(), Rng::with_seed(9), used);
    used[1] = last_group;
    let path = scratch.path().join("store");
    // LMDB's last words would fill the log.
    let quietly = ["sh", "-c", r#"exec "$@" 2>/dev/null"#, "sh"];
    let read =
        || stage.actor_under(&quietly, path.display()).try_to_hear().unwrap_or("crash".into());
    lay_out(&path, &files, written);
    assert_passes_check(&path);
    let (truth, mut outcomes, mut files) = (read(), BTreeMap::new(), files);
    for trial in 0..times(1000, 5000) {
        let file = [0, 0, 0, 0, 0, 0, 1, 1, 2, 3][rng.usize(..10)];
        let sound = files[file].clone();
        let at = damage(&mut files[file], used[file], &mut rng);
        // The one exception: what reaches into the last sync group looks like a torn write.
        let is_excepted = file == 1
            && files[1]
                .get(last_group..last_group + 24)
                .is_some_and(|it| *it != sound[last_group..][..24]);
        lay_out(&path, &files, written);
        files[file] = sound;

        let check = lq(&path, &["check"]).status.code();
        let outcome = match read() {
            found if found == truth => "unharmed".into(),
            found if found.parse::<u64>().is_ok() => "wrong".into(),
            refusal => refusal,
        };
        let story = format!(
            "trial {trial}, byte {at} of {}: {outcome}, and check gives {check:?}",
            FILES[file]
        );
        assert!(matches!(check, Some(0 | 1)), "{story}");
        assert!(
            is_excepted || outcome == "unharmed" || (outcome != "wrong" && check == Some(1)),
            "{story}"
        );
        *outcomes.entry((outcome, check == Some(1))).or_insert(0) += 1;
    }
    println!("by outcome, and whether check flagged it: {outcomes:?}");
    assert!(outcomes[&("corrupt".into(), true)] > 300);
}
