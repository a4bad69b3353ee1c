//! `lq mount`. It hides no files, and unmounts however it is asked to stop.

use std::path::PathBuf;
use std::{fs, thread};

use clap::Args;
use tracing::Level;

use super::signals::stop_on_signal_or_hang_up;
use super::terminal::start_logging;
use crate::error::IoContext;
use crate::tree::Tree;
use crate::{Error, Result, Store, serve};

/// Show the store as files in a folder, until a signal comes or it is unmounted
#[derive(Args)]
#[command(after_help = "\
Example:
  mkdir tree
  lq mount tree &
  until [ -d tree/queues ]; do sleep 0.1; done
  mkdir -p tree/queues/jobs
  echo hello > tree/queues/jobs/enqueue/greeting
  touch tree/queues/jobs/commit/greeting
  kill $!; wait")]
pub struct Mount {
    /// An empty folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Mount {
    pub fn run(self, store: &Store) -> Result<()> {
        let (folder, stop) = (&self.folder, stop_on_signal_or_hang_up()?);
        start_logging(Level::INFO);
        // Mounting would hide its files, which might be the store's own.
        if fs::read_dir(folder).cannot(format_args!("mount on {folder:?}"))?.next().is_some() {
            return Err(Error::invalid(format_args!(
                "cannot mount on {folder:?}, which is not empty"
            )));
        }
        let mut session = serve::mount(Tree::new(store.clone())?, folder).cannot(format_args!(
            "mount on {folder:?}, which takes /dev/fuse and root or fusermount3"
        ))?;
        let (mut unmounter, ended) = (session.unmount_callable(), stop.clone());
        let run = move || {
            session.run().unwrap_or_else(|error| tracing::error!("the mount has failed: {error}"));
            ended.set();
        };
        thread::Builder::new().spawn(run).cannot("start a thread")?;
        stop.wait()?;
        // We leave at once, whoever is still inside. Our claims end with us.
        unmounter.unmount().cannot(format_args!("unmount {folder:?}"))
    }
}
