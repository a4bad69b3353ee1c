//! The pages of `data.mdb`, which are read without LMDB: it trusts them, so that a damaged one would
//! crash it or hide entries.
//!
//! ```text
//! page = number:u64 _:u16 kind:u16 lower:u16 upper:u16 offset:u16* ... node*
//! node = size:u32 flags:u16 key_length:u16 key data     (in a branch, size and flags are a page)
//! ```
//!
//! Pages 0 and 1 each name the roots of two trees: the free pages, and the entries. Numbers are in
//! the machine's byte order.

use std::borrow::Borrow;
use std::ops::Range;

use super::key::precedes;
use super::record::entry_checksum;

/// Of every file that we make. LMDB would take the kernel's page size, and with a larger one it can
/// fail to split a page (its ITS#9806).
pub const PAGE_BYTES: usize = 4096;
pub const HEADER_BYTES: usize = 16;
const NODE_HEADER_BYTES: usize = 8;
pub const BRANCH: usize = 1;
pub const LEAF: usize = 2;
const OVERFLOW: usize = 4;
pub const META: usize = 8;
/// A node's data is the number of the first of its overflow pages.
const BIG_DATA: usize = 1;
pub const META_BYTES: usize = 152;
pub const MAGIC: usize = 0xbeef_c0de;
pub const DATA_VERSION: usize = 1;
/// Where in a meta page the tree of free pages is described, starting with the size of a page.
pub const FREE_TREE: usize = 40;
/// Integer keys, and the mark of an environment that has no directory.
pub const FREE_TREE_FLAGS: usize = 0x4008;
/// Where in a meta page the tree of entries is described.
pub const MAIN_TREE: usize = 88;
/// Within a tree's description.
const ROOT: usize = 40;
const LAST_PAGE: usize = 136;
const NO_PAGE: usize = usize::MAX;
const MAX_DEPTH: usize = 32;

pub fn number(bytes: &[u8], at: usize, width: usize) -> usize {
    let field = &bytes[at..at + width];
    match width {
        2 => u16::from_ne_bytes(field.try_into().expect("2 bytes")).into(),
        4 => u32::from_ne_bytes(field.try_into().expect("4 bytes")) as usize,
        _ => u64::from_ne_bytes(field.try_into().expect("8 bytes")) as usize,
    }
}

/// The two meta pages of an empty file. LMDB keeps to the page size that it finds in them.
pub fn empty_file() -> Vec<u8> {
    let meta_page = |number: usize| {
        let mut page = vec![0; PAGE_BYTES];
        let mut set = |at: usize, bytes: &[u8]| page[at..][..bytes.len()].copy_from_slice(bytes);
        set(0, &number.to_ne_bytes());
        set(10, &(META as u16).to_ne_bytes());
        set(16, &(MAGIC as u32).to_ne_bytes());
        set(20, &(DATA_VERSION as u32).to_ne_bytes());
        set(FREE_TREE, &(PAGE_BYTES as u32).to_ne_bytes());
        set(FREE_TREE + 4, &(FREE_TREE_FLAGS as u16).to_ne_bytes());
        set(FREE_TREE + ROOT, &NO_PAGE.to_ne_bytes());
        set(MAIN_TREE + ROOT, &NO_PAGE.to_ne_bytes());
        set(LAST_PAGE, &1usize.to_ne_bytes());
        page
    };
    [meta_page(0), meta_page(1)].concat()
}

/// How many overflow pages `size` bytes need. An entry has exactly so many, since no transaction
/// puts a key twice. A list of free pages may have more.
pub fn overflow_pages(size: usize, page_bytes: usize) -> usize {
    (HEADER_BYTES + size).div_ceil(page_bytes)
}

/// An entry's value, if the checksum at the end of what is stored is right.
pub fn verified<'a>(key: &[u8], stored: &'a [u8]) -> Option<&'a [u8]> {
    let (value, &sum) = stored.split_last_chunk()?;
    (entry_checksum(key, value) == u32::from_le_bytes(sum)).then_some(value)
}

/// A copy of a meta page, or a reference to one.
#[derive(Clone, Copy)]
pub struct Meta<B = [u8; META_BYTES]>(pub B);

impl<B: Borrow<[u8; META_BYTES]>> Meta<B> {
    pub fn page_count(self) -> usize {
        number(self.0.borrow(), LAST_PAGE, 8).saturating_add(1)
    }

    pub fn transaction(self) -> usize {
        number(self.0.borrow(), 144, 8)
    }

    /// The root of a tree that is not empty, and its depth.
    pub fn root(self, tree: usize) -> Option<(usize, usize)> {
        let bytes = self.0.borrow();
        let (root, depth) = (number(bytes, tree + ROOT, 8), number(bytes, tree + 6, 2));
        (root != NO_PAGE).then_some((root, depth.min(MAX_DEPTH)))
    }
}

/// The keys that a page may hold: from the first up to, but not including, the second.
pub type Bounds<'k> = (&'k [u8], Option<&'k [u8]>);

pub const ALL_KEYS: Bounds = (&[], None);

pub fn admits((low, high): Bounds, key: &[u8]) -> bool {
    !precedes(key, low) && high.is_none_or(|high| precedes(key, high))
}

/// At least a header's worth of bytes, which may be anything.
#[derive(Clone, Copy)]
pub struct Page<'p>(pub &'p [u8]);

impl<'p> Page<'p> {
    pub fn is(self, page: usize, kind: usize) -> bool {
        (number(self.0, 0, 8), number(self.0, 10, 2)) == (page, kind)
    }

    /// How many overflow pages begin with this one, if it is `page`.
    pub fn overflow_count(self, page: usize) -> Option<usize> {
        self.is(page, OVERFLOW).then(|| number(self.0, 12, 4))
    }

    pub fn node_count(self) -> usize {
        number(self.0, 12, 2).min(self.0.len()).saturating_sub(HEADER_BYTES) / 2
    }

    /// None if the node does not lie within the page.
    pub fn node(self, at: usize) -> Option<Node<'p>> {
        let offset = number(self.0.get(HEADER_BYTES + 2 * at..)?.get(..2)?, 0, 2);
        let (header, rest) = self.0.get(offset..)?.split_at_checked(NODE_HEADER_BYTES)?;
        let (key, rest) = rest.split_at_checked(number(header, 6, 2))?;
        Some(Node { offset, size: number(header, 0, 4), flags: number(header, 4, 2), key, rest })
    }

    pub fn nodes(self) -> impl Iterator<Item = Node<'p>> {
        (0..self.node_count()).filter_map(move |at| self.node(at))
    }

    /// Whether there are nodes, and they exactly fill the end of the page.
    pub fn is_laid_out(self) -> bool {
        let (lower, upper) = (number(self.0, 12, 2), number(self.0, 14, 2));
        let inside = self.nodes().filter(|node| node.offset >= upper);
        let (count, used) = (inside.filter_map(|node| node.bytes(self.is_branch())))
            .fold((0, 0), |(count, used), bytes| (count + 1, used + bytes));
        (count > 0 && lower == HEADER_BYTES + 2 * count)
            && (lower <= upper && upper + used == self.0.len())
    }

    pub fn is_sorted(self) -> bool {
        self.keyed().map(|at| self.key(at)).is_sorted_by(|a, b| precedes(a, b))
    }

    /// Of a page that is sorted.
    pub fn lies_within(self, bounds: Bounds) -> bool {
        let Range { start, end } = self.keyed();
        start >= end || (admits(bounds, self.key(start)) && admits(bounds, self.key(end - 1)))
    }

    /// The first node whose key is not one of those that come `before`.
    pub fn partition_point(self, before: impl Fn(&[u8]) -> bool) -> usize {
        let Range { mut start, mut end } = self.keyed();
        while start < end {
            let middle = start.midpoint(end);
            (start, end) =
                if before(self.key(middle)) { (middle + 1, end) } else { (start, middle) };
        }
        start
    }

    /// Those of one child of a branch, given the branch's own.
    pub fn bounds_of_child(self, at: usize, (low, high): Bounds<'p>) -> Bounds<'p> {
        let is_last = at + 1 >= self.node_count();
        (
            if at == 0 { low } else { self.key(at) },
            if is_last { high } else { Some(self.key(at + 1)) },
        )
    }

    fn is_branch(self) -> bool {
        number(self.0, 10, 2) == BRANCH
    }

    /// The first node of a branch has no key.
    fn keyed(self) -> Range<usize> {
        usize::from(self.is_branch())..self.node_count()
    }

    fn key(self, at: usize) -> &'p [u8] {
        self.node(at).map_or(&[], |node| node.key)
    }
}

#[derive(Clone, Copy)]
pub struct Node<'p> {
    pub key: &'p [u8],
    offset: usize,
    size: usize,
    flags: usize,
    /// From the key's end to the page's.
    rest: &'p [u8],
}

/// Where an entry's value and checksum are stored.
pub enum Data<'p> {
    Inline(&'p [u8]),
    /// After the header of that page.
    Overflow {
        page: usize,
        size: usize,
    },
}

impl<'p> Node<'p> {
    pub fn child(self) -> usize {
        self.size | self.flags << 32
    }

    pub fn data(self) -> Option<Data<'p>> {
        Some(match self.flags {
            0 => Data::Inline(self.rest.get(..self.size)?),
            BIG_DATA => Data::Overflow { page: number(self.rest.get(..8)?, 0, 8), size: self.size },
            _ => return None,
        })
    }

    fn bytes(self, is_in_branch: bool) -> Option<usize> {
        let data = match (is_in_branch, self.flags) {
            (true, _) => 0,
            (false, 0) => self.size,
            (false, BIG_DATA) => 8,
            (false, _) => return None,
        };
        Some((NODE_HEADER_BYTES + self.key.len() + data).next_multiple_of(2))
    }
}
