//! What is pending under one name: a message being written, some that are claimed, or both.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::blob::Blob;
use super::{MISSING, Quota, Result, STALE, Share, serial, text};
use crate::types::limits::check_size;
use crate::{EnqueueOptions, Message, ReleaseOptions, Store, Tags, Transaction};

/// The tag that carries a file's name into its message, and out again with `lq dequeue --into`.
pub const NAME_TAG: &str = "name";
const MAX_META_BYTES: usize = 64 << 10;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub queue: String,
    pub name: String,
}

impl Key {
    /// Where an editor moves a file before it writes the new one.
    pub fn of_backup(&self) -> Self {
        Self { queue: self.queue.clone(), name: format!("{}~", self.name) }
    }
}

pub struct Operation {
    pub serial: u64,
    pub draft: Part<Draft>,
    pub dequeued: Part<Dequeued>,
    pub touched_at: Instant,
    pub lease: Duration,
    _share: Share,
}

#[derive(Default)]
pub enum Part<T> {
    #[default]
    Absent,
    Present(T),
    /// Unseen, but until it is replaced the operation cannot be committed.
    Expired,
}

impl<T> Part<T> {
    pub fn get(&mut self) -> Result<&mut T> {
        if let Self::Present(part) = self { Ok(part) } else { Err(MISSING) }
    }

    pub fn take(&mut self) -> Result<T> {
        self.get()?;
        let Self::Present(part) = mem::take(self) else { unreachable!("it was there just now") };
        Ok(part)
    }

    fn expire(&mut self) -> bool {
        let was_present = self.get().is_ok();
        if was_present {
            *self = Self::Expired;
        }
        was_present
    }
}

impl Operation {
    pub fn new(lease: Duration, quota: &Arc<Quota>) -> Result<Self> {
        let (draft, dequeued, touched_at) = (Part::Absent, Part::Absent, Instant::now());
        Ok(Self { serial: serial(), draft, dequeued, touched_at, lease, _share: quota.take(0)? })
    }

    pub fn is_blank(&self) -> bool {
        matches!((&self.draft, &self.dequeued), (Part::Absent, Part::Absent))
    }

    pub fn idle_time(&self) -> Duration {
        let Part::Present(draft) = &self.draft else { return self.touched_at.elapsed() };
        self.touched_at.max(draft.body.changed_at()).max(draft.meta.changed_at()).elapsed()
    }

    /// Says whether anything was left to expire.
    pub fn expire(&mut self) -> bool {
        self.draft.expire() | self.dequeued.expire()
    }

    /// Keeps all of it pending, and makes its files stale.
    pub fn seal(&mut self) {
        if let Ok(draft) = self.draft.take() {
            let (body, meta) = (Blob::seal(draft.body), Blob::seal(draft.meta));
            self.draft = Part::Present(Draft { body, meta, ..draft });
        }
        if let Ok(dequeued) = self.dequeued.get() {
            dequeued.messages.values_mut().for_each(|held| held.files = None);
        }
    }

    /// Moves all of it into `txn`.
    pub fn add_to(&mut self, key: &Key, txn: &mut Transaction) -> Result<()> {
        let has_expired =
            matches!(self.draft, Part::Expired) || matches!(self.dequeued, Part::Expired);
        if has_expired || self.is_blank() {
            return Err(STALE);
        }
        if let Ok(Dequeued { txn: holder, messages, .. }) = self.dequeued.get() {
            messages.values().try_for_each(|held| holder.hand_over(&held.message, txn))?;
        }
        if let Ok(draft) = self.draft.take() {
            let options = draft.meta.with(|meta| draft.options(key, meta))?;
            draft.body.with(|body| txn.enqueue(&key.queue, body, &options))?;
        }
        Ok(())
    }

    /// Ends it after a refusal that was not its messages' fault.
    pub fn abandon(mut self) {
        let _ = self.dequeued.take().map(|dequeued| dequeued.txn.abandon());
    }
}

/// A message being written.
pub struct Draft {
    pub body: Arc<Blob>,
    /// The lines that have been written to its file in `meta/`.
    pub meta: Arc<Blob>,
    /// Those of the folder that it was created in.
    pub tags: Tags,
    /// Whether it was renamed from `N` to `N~`, and so leaves its options to the next `N`.
    pub is_backup: bool,
}

impl Draft {
    pub fn new(store: &Store, key: &Key, tags: Tags, quota: &Arc<Quota>) -> Result<Self> {
        let (body, meta) = (Blob::new(Vec::new(), quota)?, Blob::new(Vec::new(), quota)?);
        let draft = Self { body, meta, tags, is_backup: false };
        draft.try_out(store, key, b"").map(|()| draft)
    }

    pub fn inherit_options(&mut self, backup: &Self) -> Result<()> {
        self.tags = backup.tags.clone().into_iter().chain(mem::take(&mut self.tags)).collect();
        backup.meta.with(|lines| self.meta.write(None, lines))
    }

    pub fn add_meta(&self, store: &Store, key: &Key, lines: &[u8]) -> Result<()> {
        let lines = [lines, if lines.ends_with(b"\n") { b"" } else { b"\n" }].concat();
        self.try_out(store, key, &self.meta.with(|meta| [meta, &lines].concat()))?;
        self.meta.write(None, &lines)
    }

    /// Finds now what the commit would refuse.
    fn try_out(&self, store: &Store, key: &Key, meta: &[u8]) -> Result<()> {
        check_size("the meta file", meta.len(), MAX_META_BYTES, "bytes")?;
        Ok(store.begin().enqueue(&key.queue, "", &self.options(key, meta)?).map(drop)?)
    }

    fn options(&self, key: &Key, meta: &[u8]) -> crate::Result<EnqueueOptions> {
        let mut options = EnqueueOptions::new();
        options.tag(NAME_TAG, &key.name);
        self.tags.iter().fold(&mut options, |options, (key, value)| options.tag(key, value));
        text::apply_meta(meta, &mut options).map(|()| options)
    }
}

/// The claims of one dequeue. Dropping it rolls them back.
pub struct Dequeued {
    pub txn: Transaction,
    /// By id.
    pub messages: BTreeMap<String, ClaimedMessage>,
    /// Whether it shows as a folder, and not as its one message.
    pub is_folder: bool,
}

pub struct ClaimedMessage {
    /// Without its body.
    pub message: Message,
    /// Its files in `dequeue/` and `meta/`, until it is sealed.
    pub files: Option<[Arc<Blob>; 2]>,
    _share: Share,
}

impl Dequeued {
    /// Takes `messages` over from `claimant`, which keeps them if there is no room.
    pub fn new(
        claimant: &mut Transaction,
        messages: Vec<Message>,
        is_folder: bool,
        quota: &Arc<Quota>,
    ) -> Result<Self> {
        let hold = |mut message: Message| {
            let (body, meta) = (mem::take(&mut message.body), text::meta(&message).into_bytes());
            let _share = quota.take(meta.len())?;
            let files = Some([Blob::new(body, quota)?, Blob::new(meta, quota)?]);
            Ok((message.id.to_string(), ClaimedMessage { message, files, _share }))
        };
        let messages: BTreeMap<_, _> = messages.into_iter().map(hold).collect::<Result<_>>()?;
        let mut txn = claimant.sibling();
        messages.values().try_for_each(|held| claimant.hand_over(&held.message, &mut txn))?;
        Ok(Self { txn, messages, is_folder })
    }

    /// Rolls one message back.
    pub fn release(&mut self, id: &str) -> Result<()> {
        let held = self.messages.remove(id).ok_or(MISSING)?;
        Ok(self.txn.release(&held.message, &ReleaseOptions::new())?)
    }
}
