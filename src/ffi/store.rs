//! Stores

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::abi::{Draft, New, Shared, Text, boundary, close, required};
use super::status::{LQ_OK, lq_error, lq_status};
use crate::{OpenOptions, Result, Store};

/// A handle on a store. Any number of threads may use it at once, and so may a forked child.
pub struct lq_store(Store);

/// How to open a store.
pub type lq_open_options = Draft<OpenOptions>;

pub fn opened<'a>(store: Shared<'a, lq_store>) -> Result<&'a Store> {
    Ok(&required(store, "store")?.0)
}

/// Opens the store in the directory `location`, which is created if it is missing. A NULL
/// `location` means $LQ_STORE, or else $XDG_DATA_HOME/libqueue. Opening a store twice is safe.
///
/// Ownership: release `*store` with lq_close().
/// Errors: LQ_INVALID (not a store, or on a network file system), LQ_DENIED, LQ_VERSION.
#[unsafe(no_mangle)]
pub extern "C" fn lq_open(
    location: Text,
    options: Option<&lq_open_options>,
    store: New<lq_store>,
    error: New<lq_error>,
) -> lq_status {
    let open = |options: &OpenOptions| match location.bytes() {
        Some(path) => options.open(OsStr::from_bytes(path)),
        None => options.open_default(),
    };
    boundary(error, || store.make("store", || Draft::apply(options, open).map(lq_store)))
}

/// Frees the handle. Its transactions and watches go on working, and the last closes the store.
#[unsafe(no_mangle)]
pub extern "C" fn lq_close(store: Option<Box<lq_store>>) {
    close(store);
}

/// Brings a store that an older libqueue made to the newest format, which that one cannot open.
/// It is safe to kill, and does nothing if the store has that format already.
///
/// Errors: LQ_CONFLICT (another handle has the store open), LQ_VERSION (its server is too old).
#[unsafe(no_mangle)]
pub extern "C" fn lq_upgrade(store: Shared<lq_store>, error: New<lq_error>) -> lq_status {
    boundary(error, || opened(store)?.upgrade().map(|()| LQ_OK))
}

/// Copies the store as it was at one moment to `destination`, a new or an empty directory, while
/// others go on using it. The copy is itself a store.
///
/// Errors: LQ_INVALID (a remote store), LQ_BUSY (another copy is under way), LQ_FULL, LQ_INTERRUPTED.
#[unsafe(no_mangle)]
pub extern "C" fn lq_backup(
    store: Shared<lq_store>,
    destination: Text,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let destination = OsStr::from_bytes(required(destination.bytes(), "destination")?);
        opened(store)?.backup(destination).map(|()| LQ_OK)
    })
}

/// Gives back the disk space that the store no longer needs, while others go on using it. It needs
/// room for a second copy of what the store holds, and is safe to kill.
///
/// Errors: as for lq_backup().
#[unsafe(no_mangle)]
pub extern "C" fn lq_compact(store: Shared<lq_store>, error: New<lq_error>) -> lq_status {
    boundary(error, || opened(store)?.compact().map(|()| LQ_OK))
}

/// Ends the present or the next wait of each transaction that is open on this handle, with
/// LQ_INTERRUPTED. Transactions begun later are not affected, so to stop a loop, set a flag before
/// this call and test it after lq_begin(). Runs and workers count as transactions.
///
/// Threads: any thread, and any signal handler. A signal by itself does not end a wait.
#[unsafe(no_mangle)]
pub extern "C" fn lq_interrupt(store: Shared<lq_store>) {
    if let Some(lq_store(store)) = store {
        store.interrupt();
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_open_options_new() -> Box<lq_open_options> {
    Box::default()
}

/// Whether a commit waits for the disk, as it does by default. Without that it still survives a
/// killed process, and a power cut may lose the newest commits but never damages the store.
#[unsafe(no_mangle)]
pub extern "C" fn lq_open_options_set_sync(options: Option<&mut lq_open_options>, sync: bool) {
    Draft::edit(options, |it| Ok(it.sync(sync)));
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_open_options_free(options: Option<Box<lq_open_options>>) {
    drop(options);
}
