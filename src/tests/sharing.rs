//! The file `index`, through which libraries of different ages share a store. What is here is
//! format 1's, and never changes.

use std::fs;
use std::sync::{Arc, Mutex};

use super::machine::Machine;
use super::*;

const HEADER_BYTES: usize = 20 << 10;
const ARENA_BYTES: usize = 2 << 20;
/// The two locks, the salt, the chain and the seal.
const RANDOM_WORDS: [usize; 5] = [0, 64, 136, 144, 256];
/// Zero, and a pair of topics that nobody has listened to.
const BLANKS: [u64; 2] = [0, 0x2_0000_0002];

/// Each word of the header that is not blank, after its offset.
fn header(machine: &Machine) -> String {
    let index = fs::read(machine.file("index")).unwrap();
    let words = index[..HEADER_BYTES].as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
    let shown =
        (0..).step_by(8).zip(words).filter(|(_, word)| !BLANKS.contains(word)).map(|(at, word)| {
            if RANDOM_WORDS.contains(&at) { format!("{at}:?") } else { format!("{at}:{word:x}") }
        });
    shown.collect::<Vec<_>>().join(" ")
}

fn put_row(store: &Store, key: u8, value: Option<&[u8]>) {
    let mut txn = store.begin();
    let mut table = txn.table("t").unwrap();
    match value {
        Some(value) => table.put([key], value).unwrap(),
        None => table.delete([key]).unwrap(),
    }
    txn.commit().unwrap();
}

#[test]
fn the_header_has_its_words_where_they_were() {
    let (machine, seen) = (Machine::with_format_1(), Arc::new(Mutex::new(Vec::new())));
    let store = machine.open();
    put_row(&store, 1, Some(b"synced"));
    put_row(&machine.open_unsynced(), 2, Some(b"promised"));
    for hook in [&machine.faults.before_write, &machine.faults.before_sync] {
        let (machine, seen) = (machine.clone(), seen.clone());
        *hook.lock().unwrap() = Some(Box::new(move || seen.lock().unwrap().push(header(&machine))));
    }
    put_row(&store, 3, Some(b"watched"));
    let briefly = DequeueOptions::new().wait(Duration::from_millis(50)).clone();
    assert!(machine.open_unsynced().begin().dequeue("jobs", &briefly).unwrap().is_none());
    seen.lock().unwrap().push(header(&machine));
    let writing = "0:? 128:1 136:? 144:? 152:200047a 160:200047a 168:200043c 176:1 \
         192:4 200:200043c 256:? 320:200000001 16704:2";
    let syncing = "64:? 136:? 144:? 152:20004b7 160:20004b7 168:200043c 176:1 \
         192:4 200:20004b7 256:? 320:200000001 16704:2";
    let listening = "136:? 144:? 152:20004d7 160:20004b7 168:20004b7 176:1 \
         192:8 200:20004b7 256:? 264:3b9aca00 320:200000001 8576:200000003 16704:2";
    assert_eq!(*seen.lock().unwrap(), [writing, syncing, listening]);
}

#[test]
fn the_skip_lists_have_the_bytes_that_they_had() {
    let machine = Machine::with_format_1();
    let store = machine.open_unsynced();
    (0..40).for_each(|key| put_row(&store, key, Some(b"in the tree")));
    put_row(&store, 40, Some(&vec![0; 3 << 20]));
    (20..60).for_each(|key| put_row(&store, key, Some(b"in the log")));
    (10..30).for_each(|key| put_row(&store, key, None));
    let index = fs::read(machine.file("index")).unwrap();
    let arena = &index[HEADER_BYTES..][..ARENA_BYTES];
    assert_eq!(xxhash_rust::xxh3::xxh3_64(arena), 12_550_000_846_867_979_875);
}
