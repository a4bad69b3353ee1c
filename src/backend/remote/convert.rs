//! Between the library's types and their frozen copies in `wire`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use crate::sys::memory;
use crate::types::Payload;

/// A type that crosses a connection as another, whose bytes never change.
pub trait Travels: Sized {
    type Wire: Serialize + DeserializeOwned;

    fn to_wire(self) -> Self::Wire;

    fn from_wire(wire: Self::Wire) -> Self;
}

/// Declares the frozen copy of the struct or enum of the same name in `types`, and converts field
/// by field. When that one grows this stops compiling, and has to be written out by hand.
/// A field after `without` is left at its default, and may travel in a `Supplement`.
macro_rules! frozen_copy {
    ($(struct $name:ident { $($field:ident: $type:ty),* $(,)? } $(without { $($later:ident),* })?)*) => {$(
        #[derive(Serialize, Deserialize)]
        pub struct $name {
            $($field: $type),*
        }

        impl Travels for types::$name {
            type Wire = $name;

            fn to_wire(self) -> $name {
                $name { $($field: self.$field.to_wire()),* }
            }

            fn from_wire(wire: $name) -> Self {
                Self { $($field: Travels::from_wire(wire.$field),)* $($($later: Default::default(),)*)? }
            }
        }
    )*};
    ($(enum $name:ident { $($case:ident $(($field:ident: $type:ty))?),* $(,)? })*) => {$(
        #[derive(Serialize, Deserialize)]
        pub enum $name {
            $($case $(($type))?),*
        }

        impl Travels for types::$name {
            type Wire = $name;

            fn to_wire(self) -> $name {
                match self {
                    $(Self::$case $(($field))? => $name::$case $(($field.to_wire()))?),*
                }
            }

            fn from_wire(wire: $name) -> Self {
                match wire {
                    $($name::$case $(($field))? => Self::$case $((Travels::from_wire($field)))?),*
                }
            }
        }
    )*};
}
pub(super) use frozen_copy;

macro_rules! as_they_are {
    ($($type:ty),*) => {$(
        impl Travels for $type {
            type Wire = Self;

            fn to_wire(self) -> Self {
                self
            }

            fn from_wire(wire: Self) -> Self {
                wire
            }
        }
    )*};
}

as_they_are!((), bool, i32, u32, u64, u128, usize, String, Duration, SystemTime, Payload);

/// Bytes that may be as many as a body's, so that there may be no memory for them.
#[derive(Serialize)]
pub struct Bytes(#[serde(with = "serde_bytes")] Vec<u8>);

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        memory::concat(&[<&[u8]>::deserialize(source)?]).map(Self).map_err(serde::de::Error::custom)
    }
}

impl Travels for Vec<u8> {
    type Wire = Bytes;

    fn to_wire(self) -> Bytes {
        Bytes(self)
    }

    fn from_wire(wire: Bytes) -> Self {
        wire.0
    }
}

impl<T: Travels> Travels for Option<T> {
    type Wire = Option<T::Wire>;

    fn to_wire(self) -> Self::Wire {
        self.map(T::to_wire)
    }

    fn from_wire(wire: Self::Wire) -> Self {
        wire.map(T::from_wire)
    }
}

impl<A: Travels, B: Travels> Travels for (A, B) {
    type Wire = (A::Wire, B::Wire);

    fn to_wire(self) -> Self::Wire {
        (self.0.to_wire(), self.1.to_wire())
    }

    fn from_wire((a, b): Self::Wire) -> Self {
        (A::from_wire(a), B::from_wire(b))
    }
}

/// Every collection travels as a list.
macro_rules! as_lists {
    ($(impl[$($bounds:tt)*] $collection:ty, of $item:ty;)*) => {$(
        impl<$($bounds)*> Travels for $collection {
            type Wire = Vec<<$item as Travels>::Wire>;

            fn to_wire(self) -> Self::Wire {
                self.into_iter().map(Travels::to_wire).collect()
            }

            fn from_wire(wire: Self::Wire) -> Self {
                wire.into_iter().map(<$item>::from_wire).collect()
            }
        }
    )*};
}

as_lists! {
    impl[T: Travels] Vec<T>, of T;
    impl[T: Travels + Ord] BTreeSet<T>, of T;
    impl[K: Travels + Ord, V: Travels] BTreeMap<K, V>, of (K, V);
}
