//! Checks the whole of `data.mdb`, and reads what is left of it however it is damaged.
//!
//! One walk checks both trees, and lists the leaves for later reads.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use super::Key;
use super::layout::{
    ALL_KEYS, BRANCH, Bounds, DATA_VERSION, Data, FREE_TREE, FREE_TREE_FLAGS, HEADER_BYTES, LEAF,
    MAGIC, MAIN_TREE, META, META_BYTES, Meta, Node, Page, number, overflow_pages, verified,
};

const CACHED_PAGES: usize = 1024;

impl Meta {
    fn read(file: &File, offset: usize) -> Option<Self> {
        let mut bytes = [0; META_BYTES];
        file.read_exact_at(&mut bytes, offset as u64).ok()?;
        let is_meta = number(&bytes, 10, 2) & META != 0;
        (is_meta && (number(&bytes, 16, 4), number(&bytes, 20, 4)) == (MAGIC, DATA_VERSION))
            .then_some(Self(bytes))
    }

    /// The size of a page, and the two meta pages, the newer first.
    fn both(file: &File) -> (usize, [Option<Self>; 2]) {
        let second = (12..=15).find_map(|bits| Some((1 << bits, Self::read(file, 1 << bits)?)));
        let mut metas = [Self::read(file, 0), second.map(|(_, meta)| meta)];
        metas.sort_by_key(|meta| std::cmp::Reverse(meta.map(Self::transaction)));
        (second.map_or(4096, |(page_bytes, _)| page_bytes), metas)
    }
}

pub struct Pages {
    file: File,
    page_bytes: usize,
    transaction: usize,
    /// The first sound key of each leaf, and its page, in order.
    leaves: Vec<(Key, usize)>,
    /// Pages that damage has cut off, and of which nothing says whether they were free.
    unplaced: Vec<usize>,
    cache: RefCell<HashMap<usize, Rc<[u8]>>>,
}

impl Pages {
    /// Fixes the state that will be read. Nothing is checked until `walk`.
    pub fn open(file: File) -> Self {
        let (page_bytes, [newer, _]) = Meta::both(&file);
        let transaction = newer.map_or(0, Meta::transaction);
        let (leaves, unplaced) = (Vec::new(), Vec::new());
        Self { file, page_bytes, transaction, leaves, unplaced, cache: RefCell::default() }
    }

    /// How many transactions LMDB has committed since `open`.
    pub fn age(&self) -> usize {
        Meta::both(&self.file).1[0].map_or(0, Meta::transaction).abs_diff(self.transaction)
    }

    /// A compaction empties the file that it has replaced.
    pub fn is_replaced(&self) -> bool {
        self.transaction > 0 && self.file.metadata().is_ok_and(|it| it.len() == 0)
    }

    /// Checks every page and entry, and returns what is wrong.
    pub fn walk(&mut self) -> Vec<String> {
        let (_, metas) = Meta::both(&self.file);
        let length = self.file.metadata().map_or(0, |it| it.len() as usize) / self.page_bytes;
        let Some(meta) =
            metas.into_iter().flatten().find(|it| it.transaction() == self.transaction)
        else {
            self.unplaced = (2..length).collect();
            return vec!["data.mdb has no sound meta page".into()];
        };
        let is_taken = vec![false; length.min(meta.page_count())];
        let mut walk =
            Walk { pages: self, is_taken, leaves: Vec::new(), entries: 0, faults: Vec::new() };
        if length < meta.page_count() {
            walk.faults
                .push(format!("data.mdb is cut short, at page {length} of {}", meta.page_count()));
        }
        let field = |meta: Meta, at, width| number(&meta.0, at, width);
        let is_in_its_place = Meta::read(&self.file, self.transaction % 2 * self.page_bytes)
            .is_some_and(|found| found.transaction() == self.transaction);
        let is_sound = |meta: Option<Meta>| {
            meta.is_some_and(|it| {
                (field(it, FREE_TREE, 4), field(it, FREE_TREE + 4, 2))
                    == (self.page_bytes, FREE_TREE_FLAGS)
            })
        };
        if !is_in_its_place
            || !metas.into_iter().all(is_sound)
            || field(meta, MAIN_TREE + 4, 2) != 0
        {
            walk.faults.push("a meta page of data.mdb is damaged".into());
        }
        let knows_the_free_pages = walk.tree(meta, FREE_TREE);
        let is_whole = walk.tree(meta, MAIN_TREE);
        if !is_whole && knows_the_free_pages {
            walk.adopt_stray_leaves();
        }
        let Walk { mut leaves, faults, is_taken, .. } = walk;
        if !is_whole && !knows_the_free_pages {
            self.unplaced = (2..is_taken.len()).filter(|&page| !is_taken[page]).collect();
        }
        leaves.sort();
        self.leaves = leaves;
        faults
    }

    fn read(&self, first: usize, bytes: usize) -> Result<Vec<u8>, String> {
        let mut pages = vec![0; bytes];
        let offset = first.saturating_mul(self.page_bytes) as u64;
        self.file
            .read_exact_at(&mut pages, offset)
            .map_err(|cause| format!("cannot be read: {cause}"))?;
        Ok(pages)
    }

    fn leaf(&self, page: usize) -> Rc<[u8]> {
        let mut cache = self.cache.borrow_mut();
        if cache.len() == CACHED_PAGES {
            cache.clear();
        }
        let read = || self.read(page, self.page_bytes).unwrap_or(vec![0; HEADER_BYTES]).into();
        cache.entry(page).or_insert_with(read).clone()
    }

    /// A node's data, and the overflow pages that it takes.
    fn data(&self, node: Node) -> Option<(Vec<u8>, std::ops::Range<usize>)> {
        let (first, size) = match node.data()? {
            Data::Inline(data) => return Some((data.to_vec(), 0..0)),
            Data::Overflow { page, size } => (page, size),
        };
        let header = self.read(first, HEADER_BYTES).ok()?;
        let needed = overflow_pages(size, self.page_bytes);
        let count = Page(&header).overflow_count(first).filter(|&count| count >= needed)?;
        if ((first + count) * self.page_bytes) as u64 > self.file.metadata().ok()?.len() {
            return None;
        }
        let data = self.read(first, HEADER_BYTES + size).ok()?.split_off(HEADER_BYTES);
        Some((data, first..first + count))
    }

    fn value(&self, node: Node) -> Option<Vec<u8>> {
        let (mut stored, _) = self.data(node)?;
        stored.truncate(verified(node.key, &stored)?.len());
        Some(stored)
    }

    fn position_of(&self, key: &[u8]) -> usize {
        self.leaves.partition_point(|(first, _)| **first <= *key).saturating_sub(1)
    }

    /// Like `entries_from`, this passes over damage, which `walk` has reported.
    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.get_from(self.leaves.get(self.position_of(key))?.1, key)
    }

    pub fn get_from(&self, page: usize, key: &[u8]) -> Option<Vec<u8>> {
        let page = self.leaf(page);
        Page(&page).nodes().find(|node| node.key == key).and_then(|node| self.value(node))
    }

    /// The sound entries under `prefix` on the unplaced pages, each with a page that has it.
    pub fn leftovers(&self, prefix: &[u8]) -> BTreeMap<Key, usize> {
        let mut found = BTreeMap::new();
        for &page in &self.unplaced {
            let bytes = self.leaf(page);
            if Page(&bytes).is(page, LEAF) {
                let wanted = |it: &Node| it.key.starts_with(prefix) && self.value(*it).is_some();
                found.extend(Page(&bytes).nodes().filter(wanted).map(|it| (it.key.into(), page)));
            }
        }
        found
    }

    pub fn entries_from(&self, from: Key) -> impl Iterator<Item = (Key, Vec<u8>)> {
        self.leaves[self.position_of(&from)..].iter().flat_map(move |&(_, page)| {
            let (page, from) = (self.leaf(page), from.clone());
            (0..Page(&page).node_count()).filter_map(move |at| {
                let node = Page(&page).node(at).filter(|node| *node.key >= *from)?;
                Some((node.key.into(), self.value(node)?))
            })
        })
    }
}

struct Walk<'p> {
    pages: &'p Pages,
    is_taken: Vec<bool>,
    leaves: Vec<(Key, usize)>,
    entries: usize,
    faults: Vec<String>,
}

impl Walk<'_> {
    fn fault(&mut self, page: usize, what: impl std::fmt::Display) {
        self.faults.push(format!("page {page} of data.mdb {what}"));
    }

    fn take(&mut self, page: usize) -> bool {
        let was_taken =
            self.is_taken.get_mut(page).filter(|_| page >= 2).map(|it| std::mem::replace(it, true));
        match was_taken {
            Some(false) => return true,
            Some(true) => self.fault(page, "is used twice"),
            None => self.fault(page, "is referred to, and does not exist"),
        }
        false
    }

    /// Says whether the tree is sound.
    fn tree(&mut self, meta: Meta, tree: usize) -> bool {
        let (entries, faults_before) = (number(&meta.0, tree + 32, 8), self.faults.len());
        self.entries = 0;
        if let Some((root, depth)) = meta.root(tree) {
            self.page(root, tree, depth, ALL_KEYS);
        }
        if self.entries != entries && self.faults.len() == faults_before {
            self.faults
                .push(format!("a tree of data.mdb has {} of its {entries} entries", self.entries));
        }
        self.faults.len() == faults_before
    }

    fn page(&mut self, page: usize, tree: usize, depth: usize, bounds: Bounds) {
        let kind = if depth == 1 { LEAF } else { BRANCH };
        let bytes = match self.pages.read(page, self.pages.page_bytes) {
            Ok(bytes) if depth > 0 && Page(&bytes).is(page, kind) => bytes,
            Ok(_) => return self.fault(page, "is not the page that its tree expects"),
            Err(what) => return self.fault(page, what),
        };
        if !self.take(page) {
            return;
        }
        let contents = Page(&bytes);
        // The keys of the free tree do not sort as bytes.
        let is_in_order =
            tree == FREE_TREE || (contents.is_sorted() && contents.lies_within(bounds));
        if !contents.is_laid_out() || !is_in_order {
            self.fault(page, "is damaged");
        }
        if kind == LEAF {
            return self.leaf(page, tree, &contents.nodes().collect::<Vec<_>>());
        }
        for at in 0..contents.node_count() {
            if let Some(node) = contents.node(at) {
                self.page(node.child(), tree, depth - 1, contents.bounds_of_child(at, bounds));
            }
        }
    }

    fn leaf(&mut self, page: usize, tree: usize, nodes: &[Node]) {
        let (mut first, mut damaged) = (None, 0);
        self.entries += nodes.len();
        for &node in nodes {
            let is_sound = self.pages.data(node).is_some_and(|(data, mut overflow)| {
                let is_whole = match tree {
                    FREE_TREE => node.key.len() == 8 && self.take_free_pages(&data),
                    _ => {
                        verified(node.key, &data).is_some()
                            && overflow.len() <= overflow_pages(data.len(), self.pages.page_bytes)
                    }
                };
                is_whole && overflow.all(|page| self.take(page))
            });
            first = first.or(is_sound.then_some(node.key));
            damaged += usize::from(!is_sound);
        }
        if damaged > 0 {
            self.fault(page, format_args!("has damaged entries: {damaged} of {}", nodes.len()));
        }
        self.leaves.extend(first.filter(|_| tree == MAIN_TREE).map(|key| (key.into(), page)));
    }

    /// `list` is a count, and then as many pages in falling order.
    fn take_free_pages(&mut self, list: &[u8]) -> bool {
        let numbers: Vec<usize> = list.chunks_exact(8).map(|it| number(it, 0, 8)).collect();
        let pages = numbers.split_first().and_then(|(&count, pages)| pages.get(..count));
        pages.is_some_and(|pages| {
            pages.is_sorted_by(|a, b| a > b) && pages.iter().all(|&it| self.take(it))
        })
    }

    /// A leaf that is neither free nor reached lies below a damaged branch.
    fn adopt_stray_leaves(&mut self) {
        let faults = self.faults.len();
        for page in 2..self.is_taken.len() {
            if !self.is_taken[page] {
                self.page(page, MAIN_TREE, 1, ALL_KEYS);
            }
        }
        self.faults.truncate(faults);
    }
}
