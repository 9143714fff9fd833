//! Named bit fields of big-endian hardware structures.
//!
//! The `layout!` macro declares each structure's fields once. The same declarations tell the model
//! which bits are reserved, so that it can refuse a driver that sets them.

/// A field: some bits of one big-endian 32-bit word, or a run of whole bytes if it is wider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    byte: usize,
    low: u32,
    width: u32,
}

impl Field {
    /// Makes the field in the word at offset `byte`, with `bits` given as `[bit]` or `[high, low]`.
    pub const fn new(byte: usize, bits: &[u32]) -> Field {
        let low = bits[bits.len() - 1];
        Field {
            byte,
            low,
            width: bits[0] - low + 1,
        }
    }

    /// Returns this field's position when its structure is embedded at offset `base`.
    pub const fn at(self, base: usize) -> Field {
        Field {
            byte: self.byte + base,
            ..self
        }
    }

    /// Returns the largest value of a field of at most 32 bits.
    pub const fn max(self) -> u32 {
        u32::MAX >> (32 - self.width)
    }

    const fn end(self) -> usize {
        self.byte
            + if self.width > 32 {
                self.width as usize / 8
            } else {
                4
            }
    }

    #[inline(always)]
    pub fn get(self, data: &[u8]) -> u32 {
        (be32(data, self.byte) >> self.low) & self.max()
    }

    #[inline(always)]
    pub fn is_set(self, data: &[u8]) -> bool {
        self.get(data) != 0
    }

    /// Stores as many low bits of `value` as the field has.
    #[inline(always)]
    pub fn set(self, data: &mut [u8], value: u32) {
        let kept = be32(data, self.byte) & !(self.max() << self.low);
        let word = kept | (value & self.max()) << self.low;
        self.bytes_mut(data).copy_from_slice(&word.to_be_bytes());
    }

    #[inline(always)]
    pub fn get64(self, data: &[u8]) -> u64 {
        be64(data, self.byte)
    }

    #[inline(always)]
    pub fn set64(self, data: &mut [u8], value: u64) {
        data[self.byte..self.byte + 8].copy_from_slice(&value.to_be_bytes());
    }

    /// Copies the field, of any width, from one structure to another.
    pub fn copy(self, from: &[u8], to: &mut [u8]) {
        if self.width > 32 {
            self.bytes_mut(to).copy_from_slice(self.bytes(from));
        } else {
            self.set(to, self.get(from));
        }
    }

    #[inline(always)]
    pub fn bytes(self, data: &[u8]) -> &[u8] {
        &data[self.byte..self.end()]
    }

    #[inline(always)]
    pub fn bytes_mut(self, data: &mut [u8]) -> &mut [u8] {
        &mut data[self.byte..self.end()]
    }
}

/// A list of fields, each with a value to store in it.
pub type FieldValues = &'static [(Field, u32)];

#[inline(always)]
pub fn array<const N: usize>(data: &[u8], at: usize) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.copy_from_slice(&data[at..at + N]);
    bytes
}

#[inline(always)]
pub fn be16(data: &[u8], at: usize) -> u16 {
    u16::from_be_bytes(array(data, at))
}

#[inline(always)]
pub fn be32(data: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(array(data, at))
}

#[inline(always)]
pub fn be64(data: &[u8], at: usize) -> u64 {
    u64::from_be_bytes(array(data, at))
}

/// The size and the declared fields of one structure.
#[derive(Debug)]
pub struct Layout {
    pub size: usize,
    pub fields: &'static [(&'static str, Field)],
    /// Embedded structures, by byte offset.
    pub parts: &'static [(usize, &'static Layout)],
}

impl Layout {
    pub fn field(&self, name: &str) -> Option<Field> {
        self.fields
            .iter()
            .find(|(known, _)| *known == name)
            .map(|&(_, field)| field)
    }

    /// Finds the first word that has bits set outside every declared field. Returns its offset and
    /// those bits.
    pub fn undeclared_bits(&self, data: &[u8]) -> Option<(usize, u32)> {
        let mut rest = data[..self.size].to_vec();
        self.clear_fields(&mut rest);
        let word = rest.iter().position(|&byte| byte != 0)? & !3;
        Some((word, be32(&rest, word)))
    }

    /// Clears every declared field.
    pub fn clear_fields(&self, data: &mut [u8]) {
        for &(_, field) in self.fields {
            if field.width > 32 {
                field.bytes_mut(data).fill(0);
            } else {
                field.set(data, 0);
            }
        }
        for &(offset, part) in self.parts {
            part.clear_fields(&mut data[offset..]);
        }
    }

    /// Whether every field and part lies inside the structure.
    pub const fn fits(&self) -> bool {
        let (mut fits, mut i) = (true, 0);
        while i < self.fields.len() {
            fits &= self.fields[i].1.end() <= self.size;
            i += 1;
        }
        i = 0;
        while i < self.parts.len() {
            fits &= self.parts[i].0 + self.parts[i].1.size <= self.size;
            i += 1;
        }
        fits
    }
}

/// Declares a module for each structure, with a [`Field`] for each `name @ byte[high:low]`, an
/// offset for each embedded structure after `with`, and `SIZE` and `LAYOUT`.
macro_rules! layout {
    ($(
        $(#[$doc:meta])*
        $name:ident[$size:literal] {
            $($field:ident @ $byte:literal[$high:literal $(: $low:literal)?],)*
        } $(with {
            $($part:ident @ $offset:literal: $inner:ident,)*
        })?;
    )*) => {$(
        $(#[$doc])*
        #[allow(non_upper_case_globals)]
        pub mod $name {
            use crate::layout::Layout;
            pub const SIZE: usize = $size;
            $(pub const $field: crate::layout::Field =
                crate::layout::Field::new($byte, &[$high $(, $low)?]);)*
            $($(pub const $part: usize = $offset;)*)?
            pub const LAYOUT: Layout = Layout {
                size: SIZE,
                fields: &[$((stringify!($field), $field)),*],
                parts: &[$($(($part, &super::$inner::LAYOUT)),*)?],
            };
            const _: () = assert!(LAYOUT.fits());
        }
    )*};
}
pub(crate) use layout;
