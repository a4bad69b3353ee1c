//! Sends a message through the store that it is given, with the calls that 0.1.0 had.

use queue::{DequeueOptions, EnqueueOptions, Store};

fn round_trip(path: &str) -> queue::Result<Option<Vec<u8>>> {
    let store = Store::open(path)?;
    // Too big for the log, so LMDB has to write it.
    store.enqueue("ballast", vec![0; 3 << 20], &EnqueueOptions::new())?;
    store.enqueue("q", "there and back", &EnqueueOptions::new())?;
    let mut txn = store.begin();
    let message = txn.dequeue("q", &DequeueOptions::new())?;
    txn.commit()?;
    Ok(message.map(|message| message.body))
}

fn main() {
    match round_trip(&std::env::args().nth(1).expect("the path of a store")) {
        Ok(body) => println!("{}", String::from_utf8_lossy(&body.unwrap_or_default())),
        Err(error) => println!("{}: {error}", error.kind().name()),
    }
}
