//! Checksums cover entries, and not what leads to them. Damage there must not hide an entry either.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use queue::{EnqueueOptions, ErrorKind, Result, Store};

use crate::stage::unsynced;
use crate::{in_memory, lq};

const PAGE_BYTES: usize = 4096;
const ROWS: usize = 40;

fn put_rows(store: &Store, value: u8) {
    let mut txn = store.begin();
    (0..ROWS).for_each(|row| txn.table("t").unwrap().put([row as u8], [value; 300]).unwrap());
    txn.commit().unwrap();
}

/// A body that is too large for the log makes it be folded into LMDB.
fn checkpoint(store: &Store) -> Result<()> {
    store.enqueue("large", vec![0; 2 << 20], &EnqueueOptions::new()).map(drop)
}

/// The file of a store whose rows fill a few leaves under one branch.
fn prepare(path: &Path) -> File {
    let store = unsynced(path);
    put_rows(&store, 1);
    drop(store);
    // The first leaves old copies of the rows that it took from the log.
    for _ in 0..2 {
        assert!(lq(path, &["compact"]).status.success());
    }
    File::options().read(true).write(true).open(path.join("data.mdb")).unwrap()
}

fn field(page: &[u8], at: usize) -> usize {
    u16::from_ne_bytes([page[at], page[at + 1]]).into()
}

/// Each branch or leaf, with its offset in the file.
fn tree_pages(path: &Path) -> Vec<(usize, Vec<u8>)> {
    let bytes = fs::read(path.join("data.mdb")).unwrap();
    let pages = bytes.chunks(PAGE_BYTES).enumerate();
    let in_tree = pages.filter(|(number, page)| {
        page[..8] == number.to_ne_bytes() && matches!(field(page, 10), 1 | 2)
    });
    in_tree.map(|(number, page)| (number * PAGE_BYTES, page.to_vec())).collect()
}

#[test]
fn no_flipped_bit_in_the_structure_of_a_page_hides_an_entry() {
    let scratch = in_memory();
    let (path, mut refusals) = (scratch.path(), 0);
    let file = prepare(path);
    // Each answer must be right by itself, whether or not another read would meet the damage.
    let mut check_answers = |story: &str| {
        let mut judge = |answer: Result<bool>| match answer {
            Ok(is_right) => assert!(is_right, "{story}"),
            Err(error) if error.kind() == ErrorKind::Corrupt => refusals += 1,
            Err(error) => panic!("{story}: {error}"),
        };
        let store = match Store::open(path) {
            Ok(store) => store,
            Err(error) => return judge(Err(error)),
        };
        let rows = store.begin().table("t").unwrap().scan("", None, usize::MAX);
        judge(rows.map(|rows| rows.len() == ROWS));
        for row in 0..ROWS {
            let value = store.begin().table("t").unwrap().get([row as u8]);
            judge(value.map(|value| value == Some(vec![1; 300])));
        }
    };
    let pages = tree_pages(path);
    assert!(pages.iter().any(|(_, page)| field(page, 10) == 1), "there is no branch");
    for (offset, page) in pages {
        let (is_branch, lower, upper) = (field(&page, 10) == 1, field(&page, 12), field(&page, 14));
        let branch_nodes = if is_branch { upper..PAGE_BYTES } else { 0..0 };
        for at in (0..lower).chain(branch_nodes) {
            for bit in 0..8 {
                file.write_all_at(&[page[at] ^ 1 << bit], (offset + at) as u64).unwrap();
                check_answers(&format!("bit {bit} of byte {at} of the page at {offset}"));
            }
            file.write_all_at(&[page[at]], (offset + at) as u64).unwrap();
        }
    }
    assert!(refusals > 1000);
}

#[test]
fn a_checkpoint_does_not_write_over_a_damaged_page() {
    let scratch = in_memory();
    let path = scratch.path();
    let file = prepare(path);
    put_rows(&unsynced(path), 2);
    let rows_in = |page: &[u8]| page.windows(300).filter(|it| *it == [1; 300]).count();
    // The first leaf, whose first key is one byte long, also has old copies.
    let is_first = |page: &[u8]| field(page, field(page, 16) + 6) == 1;
    let (offset, page) = tree_pages(path)
        .into_iter()
        .find(|(_, page)| rows_in(page) > 1 && !is_first(page))
        .unwrap();
    // Its last entry is no longer listed, and a split would leave no trace of that.
    let lower = field(&page, 12) as u16 - 2;
    file.write_all_at(&lower.to_ne_bytes(), offset as u64 + 12).unwrap();

    let store = unsynced(path);
    assert_eq!(checkpoint(&store).unwrap_err().kind(), ErrorKind::Corrupt);
}
