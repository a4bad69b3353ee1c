//! The shape of the tree: what each folder holds. Nothing here changes anything.

use std::sync::{Arc, Mutex, Weak};
use std::time::SystemTime;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::blob::Blob;
use super::operation::{ClaimedMessage, Key, Operation};
use super::report::Report;
use super::scope::Scope;
use super::tables::Row;
use super::text;
use super::{Errno, MISSING, Quota, Result, View};
use crate::mutex::lock;
use crate::types::limits::{check_key, check_queue_name, check_table_name, users_own};
use crate::{ErrorKind, Filter, RunFilter};

pub const MAX_NAME_BYTES: usize = 255;

/// A file or a folder, which stays the same one whatever later becomes of its name.
pub struct Node {
    /// The same for the same file, and different for one that replaces it.
    pub id: u64,
    pub(super) kind: Kind,
    pub(super) view: Arc<View>,
    pub(super) scope: Arc<Scope>,
    pub(super) parent: Option<Arc<Node>>,
    pub(super) name: Mutex<String>,
}

/// What can change about a node.
pub struct Metadata {
    pub size: u64,
    pub mtime: SystemTime,
}

/// A queue, as a folder in `tags/` or `ids/` narrows it.
pub struct Selection {
    pub queue: String,
    pub filter: Filter,
}

impl Selection {
    pub fn key(&self, name: &str) -> Key {
        Key { queue: self.queue.clone(), name: name.into() }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Enqueue,
    Dequeue,
    Commit,
    Rollback,
    Extend,
    Meta,
}

pub enum Kind {
    Root,
    Queues,
    Queue(Arc<Selection>),
    Tags(String),
    Ids(String),
    Folder(Arc<Selection>, Verb),
    /// All that one dequeue claimed, in `dequeue/` or in `meta/`.
    Batch(Key, Verb),
    Transactions,
    Transaction,
    /// `commit/` or `rollback/`, for transactions.
    Endings(Verb),
    Tables,
    Table(String),
    Runs,
    Run(String),

    Draft(Weak<Blob>),
    Claimed(Weak<Blob>),
    /// Reading gives the blob, and writing sets the options of the key's draft.
    Meta(Key, Weak<Blob>),
    Row(Row),
    Report(Report),
    Wait(Arc<Selection>),
    Join,
    /// What creating a file in `commit/`, `rollback/` or `extend/` leaves in the creator's hands.
    Deed,
    /// The 9P server gives it its meaning.
    Rpc,
}

impl Node {
    pub fn root(view: Arc<View>) -> Arc<Self> {
        let (scope, name) = (view.top.clone(), Mutex::new("/".into()));
        Arc::new(Self { id: scope.id, kind: Kind::Root, view, scope, parent: None, name })
    }

    /// `serial` tells it from the others that have had its name.
    pub(super) fn child(self: &Arc<Self>, name: &str, kind: Kind, serial: u64) -> Self {
        let id = match kind {
            // A draft stays itself when it is renamed.
            Kind::Draft(_) => serial,
            _ => xxh3_64_with_seed(name.as_bytes(), self.id.wrapping_add(serial)),
        };
        let (view, scope) = (self.view.clone(), self.scope.clone());
        Self { id, kind, view, scope, parent: Some(self.clone()), name: Mutex::new(name.into()) }
    }

    pub fn name(&self) -> String {
        lock(&self.name).clone()
    }

    pub fn quota(&self) -> &Arc<Quota> {
        &self.scope.quota
    }

    pub fn is_folder(&self) -> bool {
        use Kind::*;
        let Self { kind, .. } = self;
        !matches!(
            kind,
            Draft(_) | Claimed(_) | Meta(..) | Row(_) | Report(_) | Wait(_) | Join | Deed | Rpc
        )
    }

    /// Whether it is a file that no lookup finds, since creating it was the whole of an act.
    pub fn is_deed(&self) -> bool {
        matches!(self.kind, Kind::Deed)
    }

    /// Whether a read can take long.
    pub fn may_sleep(&self) -> bool {
        matches!(self.kind, Kind::Wait(_))
    }

    pub fn is_rpc(&self) -> bool {
        matches!(self.kind, Kind::Rpc)
    }

    /// Whoever can reach the tree can use it, so these only tell tools what is worth trying.
    pub fn permissions(&self) -> u16 {
        match self.kind {
            _ if self.is_folder() => 0o777,
            // So that `rm` does not ask, and a copy can be edited.
            Kind::Claimed(_) => 0o666,
            Kind::Deed | Kind::Rpc => 0o666,
            _ if self.is_writable() => 0o666,
            _ => 0o444,
        }
    }

    pub(super) fn is_writable(&self) -> bool {
        match self.kind {
            Kind::Draft(_) | Kind::Meta(..) | Kind::Report(Report::Config(_)) | Kind::Join => true,
            Kind::Row(_) => self.scope.is_transaction,
            _ => false,
        }
    }

    pub fn metadata(&self) -> Result<Metadata> {
        let Self { view, scope, .. } = self;
        let stored = &view.store_mtimes;
        let empty = |mtime| Metadata { size: 0, mtime };
        Ok(match &self.kind {
            Kind::Draft(blob) | Kind::Claimed(blob) | Kind::Meta(_, blob) => {
                Blob::reach(blob)?.metadata()
            }
            Kind::Row(row) => scope.read_tables(|tables| match tables.rows.get(row) {
                Some(Some(written)) => Ok(written.metadata()),
                _ => tables.get(row, |value| stored.metadata(row, value)),
            })?,
            Kind::Report(report) => {
                stored.metadata(report, &report.write(&scope.store)?.unwrap_or_default())
            }
            Kind::Transactions => empty(view.mtime.get()),
            Kind::Folder(_, Verb::Enqueue | Verb::Dequeue | Verb::Meta)
            | Kind::Batch(..)
            | Kind::Deed => empty(scope.mtime.get()),
            Kind::Queues | Kind::Tables | Kind::Table(_) if scope.is_transaction => {
                empty(scope.mtime.get())
            }
            _ => empty(stored.started_at),
        })
    }

    pub fn lookup(self: &Arc<Self>, name: &str) -> Result<Arc<Self>> {
        if !self.is_folder() {
            return Err(Errno(libc::ENOTDIR));
        }
        let fixed = self.fixed_children().into_iter().find(|(fixed, _)| *fixed == name);
        Ok(match (name, fixed) {
            (".", _) => self.clone(),
            ("..", _) => self.parent.as_ref().unwrap_or(self).clone(),
            (_, Some((_, kind))) => Arc::new(self.child(name, kind, 0)),
            _ => Arc::new(self.find(name)?),
        })
    }

    fn fixed_children(&self) -> Vec<(&'static str, Kind)> {
        let endings = || {
            [("commit", Verb::Commit), ("rollback", Verb::Rollback)]
                .map(|(name, verb)| (name, Kind::Endings(verb)))
        };
        match &self.kind {
            Kind::Root => vec![
                ("queues", Kind::Queues),
                ("rpc", Kind::Rpc),
                ("runs", Kind::Runs),
                ("tables", Kind::Tables),
                ("transactions", Kind::Transactions),
            ],
            Kind::Queue(selection) => {
                let folder = |verb| Kind::Folder(selection.clone(), verb);
                let mut children = vec![
                    ("commit", folder(Verb::Commit)),
                    ("dequeue", folder(Verb::Dequeue)),
                    ("enqueue", folder(Verb::Enqueue)),
                    ("extend", folder(Verb::Extend)),
                    ("meta", folder(Verb::Meta)),
                    ("rollback", folder(Verb::Rollback)),
                    ("wait", Kind::Wait(selection.clone())),
                ];
                if let Selection { queue, filter } = &**selection
                    && filter.is_empty()
                {
                    children.push(("config", Kind::Report(Report::Config(queue.clone()))));
                    children.push(("ids", Kind::Ids(queue.clone())));
                    children.push(("status", Kind::Report(Report::Status(queue.clone()))));
                    children.push(("tags", Kind::Tags(queue.clone())));
                }
                children
            }
            Kind::Transactions => endings().into(),
            Kind::Transaction => {
                let own =
                    [("join", Kind::Join), ("queues", Kind::Queues), ("tables", Kind::Tables)];
                own.into_iter().chain(endings()).collect()
            }
            Kind::Run(id) => vec![
                ("journal", Kind::Report(Report::Journal(id.clone()))),
                ("result", Kind::Report(Report::Result(id.clone()))),
                ("status", Kind::Report(Report::Run(id.clone()))),
            ],
            _ => Vec::new(),
        }
    }

    /// One of the children that come and go.
    fn find(self: &Arc<Self>, name: &str) -> Result<Self> {
        let Scope { store, is_transaction, .. } = &*self.scope;
        let queue =
            |queue: &str, filter| Kind::Queue(Arc::new(Selection { queue: queue.into(), filter }));
        let kind = match &self.kind {
            Kind::Queues if self.has_queue(name)? => queue(name, Filter::new()),
            Kind::Tags(of) => queue(of, text::parse_filter(name)?),
            Kind::Ids(of) => queue(of, Filter::new().id(name.parse()?).clone()),
            Kind::Folder(selection, verb) => {
                let key = selection.key(name);
                return self.scope.with(&key, |operation| self.show(name, operation, &key, *verb));
            }
            Kind::Batch(key, verb) => {
                return self.scope.with(key, |operation| {
                    let held = operation.dequeued.get()?.messages.get(name).ok_or(MISSING)?;
                    self.show_held(name, held, *verb, Kind::Claimed)
                });
            }
            Kind::Transactions => {
                let scope = self.view.transaction(name)?;
                return Ok(Self {
                    scope: scope.clone(),
                    ..self.child(name, Kind::Transaction, scope.id)
                });
            }
            // A transaction can write any table, so there every one exists.
            Kind::Tables
                if check_table_name(name).is_ok()
                    && (*is_transaction
                        || self.scope.read_tables(|tables| tables.has_rows(name))?) =>
            {
                Kind::Table(name.into())
            }
            Kind::Table(table) => {
                let row = Row { table: table.clone(), key: text::decode(name) };
                check_key(&row.key).or(Err(Errno(libc::ENAMETOOLONG)))?;
                self.scope.read_tables(|tables| tables.get(&row, |_| ()))?;
                Kind::Row(row)
            }
            Kind::Runs => match store.run_info(name) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid) => {
                    return Err(MISSING);
                }
                info => Kind::Run(info?.id),
            },
            _ => return Err(MISSING),
        };
        Ok(self.child(name, kind, 0))
    }

    fn has_queue(&self, name: &str) -> Result<bool> {
        if self.scope.is_transaction {
            return self.scope.look(|pending| Ok(pending.queues.contains_key(name)));
        }
        Ok(check_queue_name(name).is_ok() && self.scope.store.backend().has_queue(name)?)
    }

    /// What the folder of `verb` has of `operation`.
    fn show(
        self: &Arc<Self>,
        name: &str,
        operation: &mut Operation,
        key: &Key,
        verb: Verb,
    ) -> Result<Self> {
        let meta = |blob| Kind::Meta(key.clone(), blob);
        match (verb, operation.dequeued.get()) {
            (Verb::Dequeue | Verb::Meta, Ok(dequeued)) if dequeued.is_folder => {
                Ok(self.child(name, Kind::Batch(key.clone(), verb), operation.serial))
            }
            (Verb::Dequeue | Verb::Meta, Ok(dequeued)) => {
                let held = dequeued.messages.values().next().ok_or(MISSING)?;
                let kind = |blob| if verb == Verb::Meta { meta(blob) } else { Kind::Claimed(blob) };
                self.show_held(name, held, verb, kind)
            }
            (Verb::Enqueue, _) => {
                Ok(self.show_blob(name, &operation.draft.get()?.body, Kind::Draft))
            }
            (Verb::Meta, _) => Ok(self.show_blob(name, &operation.draft.get()?.meta, meta)),
            _ => Err(MISSING),
        }
    }

    fn show_held(
        self: &Arc<Self>,
        name: &str,
        held: &ClaimedMessage,
        verb: Verb,
        kind: impl FnOnce(Weak<Blob>) -> Kind,
    ) -> Result<Self> {
        let [body, meta] = held.files.as_ref().ok_or(MISSING)?;
        Ok(self.show_blob(name, if verb == Verb::Meta { meta } else { body }, kind))
    }

    fn show_blob(
        self: &Arc<Self>,
        name: &str,
        blob: &Arc<Blob>,
        kind: impl FnOnce(Weak<Blob>) -> Kind,
    ) -> Self {
        self.child(name, kind(Arc::downgrade(blob)), blob.id)
    }

    /// The names that may be in this folder. A lookup has the last word on each.
    pub(super) fn candidates(&self) -> Result<Vec<String>> {
        let scope = &self.scope;
        let mut names: Vec<String> = match &self.kind {
            Kind::Queues if scope.is_transaction => {
                scope.look(|pending| Ok(pending.queues.keys().cloned().collect()))?
            }
            Kind::Queues => users_own(scope.store.queues()?),
            Kind::Folder(selection, _) => scope.look(|pending| {
                let keys = pending.named.range(selection.key("")..).map(|(key, _)| key);
                let keys = keys.take_while(|key| key.queue == selection.queue);
                Ok(keys.map(|key| key.name.clone()).collect())
            })?,
            Kind::Batch(key, _) => scope.with(key, |operation| {
                Ok(operation.dequeued.get()?.messages.keys().cloned().collect())
            })?,
            Kind::Transactions => self.view.transactions(),
            Kind::Tables => users_own(Vec::from_iter(scope.read_tables(|tables| tables.names())?)),
            Kind::Table(table) => scope
                .read_tables(|tables| tables.keys(table))?
                .iter()
                .map(|key| text::file_name(key))
                .collect(),
            Kind::Runs => {
                let runs = scope.store.runs(&RunFilter::default(), None, usize::MAX)?;
                runs.into_iter().map(|run| run.id).collect()
            }
            _ => Vec::new(),
        };
        names.retain(|name| check_name(name).is_ok());
        names.extend(self.fixed_children().into_iter().map(|(name, _)| name.into()));
        Ok(names)
    }
}

/// Refuses what cannot be a file's name.
pub fn check_name(name: &str) -> Result<()> {
    if name.len() > MAX_NAME_BYTES {
        Err(Errno(libc::ENAMETOOLONG))
    } else if matches!(name, "" | "." | "..") || name.contains(['/', '\0']) {
        Err(Errno(libc::EINVAL))
    } else {
        Ok(())
    }
}
