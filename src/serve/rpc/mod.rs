//! The file `/rpc`: the server's half of `backend::remote::protocol`.

mod caller;
mod channel;
mod checks;

pub use caller::Caller;
pub use channel::Channel;
