//! The index of the log: two skip lists in shared memory, reached through checked offsets.
//!
//! *Puts* lead from a key to its value in the log. *Tombstones* are the keys of LMDB that have been
//! deleted since the last checkpoint. A put hides a tombstone. A key that came and went within one
//! generation is in neither list, so a queue that keeps up with its producers costs LMDB nothing.

use std::cell::Cell;

use xxhash_rust::xxh3::xxh3_64;

use super::key::precedes;

/// An offset into the arena. Zero is no node.
///
/// A node is its three `ValueRef` fields, its shape (its key's length, and above that its height) and
/// its key, all `u32` but the last. Its links lie just before it, the lowest level nearest.
type Node = usize;

const LEVELS: usize = 9;
const WORD: usize = 4;
const SHAPE: usize = 3 * WORD;
const HEIGHT_SHIFT: usize = 16;
const KEY: usize = 4 * WORD;

/// The arena begins with the bytes used and the bytes charged, then the head of each list, then
/// a list of removed nodes for each short length of key. Reusing those keeps a busy queue on a few
/// pages, where every process would otherwise fault in each new one while holding the lock.
const USED: usize = 0;
const CHARGED: usize = WORD;
const PUTS: Node = 2 * WORD + LEVELS * WORD;
const TOMBSTONES: Node = PUTS + LEVELS * WORD;
const SPARES: usize = TOMBSTONES;
const SPARE_LISTS: usize = 128;
const FIRST_FREE: usize = SPARES + SPARE_LISTS * WORD;

/// Where a value lies in the log, and what its checksum must be.
#[derive(Clone, Copy)]
pub struct ValueRef {
    pub offset: usize,
    pub length: usize,
    pub checksum: u32,
}

/// A deleted key of LMDB.
#[derive(Clone, Copy)]
pub struct Tombstone(Node);

/// The last node before some key, on each level.
type Path = [Node; LEVELS];

pub struct Index<'a> {
    arena: &'a mut [u8],
    /// Of the latest search among the puts. Keys mostly come in order, so the next can start there.
    latest: Cell<Path>,
}

impl<'a> Index<'a> {
    pub fn over(arena: &'a mut [u8]) -> Self {
        Self { arena, latest: Cell::new([PUTS; LEVELS]) }
    }

    pub fn clear(&mut self) {
        self.latest.set([PUTS; LEVELS]);
        self.arena[..FIRST_FREE].fill(0);
        self.set(USED, FIRST_FREE);
        self.set(CHARGED, FIRST_FREE);
    }

    /// The bytes in use, or none if the arena holds garbage.
    pub fn bytes(&self) -> &[u8] {
        self.arena.get(..self.word(USED)).unwrap_or_default()
    }

    /// What one change is charged, whether or not it takes a node. The charge depends on the log
    /// alone, so an index that is rebuilt always fits. Links average a third of their allowance.
    pub fn charge_for(key: &[u8]) -> usize {
        KEY + key.len() + 4 * WORD
    }

    pub fn can_afford(&self, charge: usize) -> bool {
        self.word(CHARGED) + charge <= self.arena.len()
    }

    pub fn get(&self, key: &[u8]) -> Option<ValueRef> {
        self.find(PUTS, key).map(|node| self.spot(node))
    }

    /// The first put at or after `from`.
    pub fn seek(&self, from: &[u8]) -> Option<(&[u8], ValueRef)> {
        let node = self.next(self.path_to(PUTS, from)[0], 0)?;
        Some((self.key(node), self.spot(node)))
    }

    pub fn put(&mut self, key: &[u8], spot: ValueRef) {
        self.charge(key);
        let node = self.find_or_insert(PUTS, key);
        self.set(node, spot.offset);
        self.set(node + WORD, spot.length);
        self.set(node + 2 * WORD, spot.checksum as usize);
    }

    /// Removes the put of `key`, and says whether there was one.
    pub fn remove(&mut self, key: &[u8]) -> bool {
        self.charge(key);
        let path = self.path_to(PUTS, key);
        let Some(node) = self.following(&path, key) else { return false };
        for (level, &before) in path[..self.height(node)].iter().enumerate() {
            self.set(link(before, level), self.word(link(node, level)));
        }
        if let Some(spares) = spares_for(key) {
            self.set(node, self.word(spares));
            self.set(spares, node);
        }
        true
    }

    pub fn add_tombstone(&mut self, key: &[u8]) {
        let node = self.find_or_insert(TOMBSTONES, key);
        self.set(node, node);
    }

    pub fn tombstone(&self, key: &[u8]) -> Option<Tombstone> {
        self.find(TOMBSTONES, key).map(Tombstone)
    }

    /// The furthest tombstone such that every key of LMDB from `first` to it is known to be dead.
    pub fn end_of_run(&self, first: Tombstone) -> (Tombstone, &[u8]) {
        let last = self.word(first.0);
        (Tombstone(last), self.key(last))
    }

    /// Remembers a run of dead keys, so that no process has to walk the head of a queue twice.
    pub fn extend_run(&mut self, first: Tombstone, last: Tombstone) {
        self.set(first.0, last.0);
    }

    pub fn puts(&self) -> impl Iterator<Item = (&[u8], ValueRef)> {
        self.nodes(PUTS).map(|node| (self.key(node), self.spot(node)))
    }

    pub fn tombstones(&self) -> impl Iterator<Item = &[u8]> {
        self.nodes(TOMBSTONES).map(|node| self.key(node))
    }

    fn nodes(&self, head: Node) -> impl Iterator<Item = Node> {
        std::iter::successors(self.next(head, 0), |&node| self.next(node, 0))
    }

    fn find(&self, head: Node, key: &[u8]) -> Option<Node> {
        self.following(&self.path_to(head, key), key)
    }

    fn following(&self, path: &Path, key: &[u8]) -> Option<Node> {
        self.next(path[0], 0).filter(|&node| self.key(node) == key)
    }

    fn path_to(&self, head: Node, key: &[u8]) -> Path {
        let mut path = self.latest.get();
        if head != PUTS || (path[0] != PUTS && !precedes(self.key(path[0]), key)) {
            path = [head; LEVELS];
        }
        let (mut overtaker, mut too_far) = (None, 0);
        let levels_in_use = (0..LEVELS).take_while(|&level| self.next(head, level).is_some());
        for level in (0..levels_in_use.count()).rev() {
            let mut node = overtaker.unwrap_or(path[level]);
            while let Some(next) = self.next(node, level).filter(|&next| next != too_far) {
                if precedes(self.key(next), key) {
                    (node, overtaker) = (next, Some(next));
                } else {
                    too_far = next;
                }
            }
            path[level] = node;
        }
        if head == PUTS {
            self.latest.set(path);
        }
        path
    }

    fn find_or_insert(&mut self, head: Node, key: &[u8]) -> Node {
        let path = self.path_to(head, key);
        if let Some(node) = self.following(&path, key) {
            return node;
        }
        let node = self.allocate(key);
        self.arena[node + KEY..][..key.len()].copy_from_slice(key);
        for (level, &before) in path[..self.height(node)].iter().enumerate() {
            self.set(link(node, level), self.word(link(before, level)));
            self.set(link(before, level), node);
        }
        node
    }

    fn allocate(&mut self, key: &[u8]) -> Node {
        if let Some(spares) = spares_for(key).filter(|&spares| self.word(spares) != 0) {
            let node = self.word(spares);
            self.set(spares, self.word(node));
            return node;
        }
        let used = self.word(USED);
        let height = (1 + xxh3_64(&used.to_le_bytes()).trailing_zeros() as usize / 2).min(LEVELS);
        let node = used + height * WORD;
        self.set(USED, node + KEY + key.len());
        self.set(node + SHAPE, height << HEIGHT_SHIFT | key.len());
        node
    }

    fn charge(&mut self, key: &[u8]) {
        self.set(CHARGED, self.word(CHARGED) + Self::charge_for(key));
    }

    fn next(&self, node: Node, level: usize) -> Option<Node> {
        Some(self.word(link(node, level))).filter(|&next| next != 0)
    }

    fn key(&self, node: Node) -> &[u8] {
        &self.arena[node + KEY..][..self.word(node + SHAPE) % (1 << HEIGHT_SHIFT)]
    }

    fn height(&self, node: Node) -> usize {
        self.word(node + SHAPE) >> HEIGHT_SHIFT
    }

    fn spot(&self, node: Node) -> ValueRef {
        let checksum = self.word(node + 2 * WORD) as u32;
        ValueRef { offset: self.word(node), length: self.word(node + WORD), checksum }
    }

    fn word(&self, at: usize) -> usize {
        u32::from_le_bytes(self.arena[at..at + WORD].try_into().expect("a word is 4 bytes"))
            as usize
    }

    fn set(&mut self, at: usize, value: usize) {
        self.arena[at..at + WORD].copy_from_slice(&(value as u32).to_le_bytes());
    }
}

fn spares_for(key: &[u8]) -> Option<usize> {
    (key.len() < SPARE_LISTS).then(|| SPARES + key.len() * WORD)
}

fn link(node: Node, level: usize) -> usize {
    node - (level + 1) * WORD
}
