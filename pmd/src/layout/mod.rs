//! Big-endian structures, declared the way the cards' manuals draw them.
//!
//! `0x0c[23:0]` is bits 23 to 0 of the 32-bit word at byte 0x0c. A field without a bit range
//! takes the whole size of its type. The structures hold values in host order.
//!
//! After `=` each layout names the Linux structure that it mirrors, and a field its name there,
//! if that differs. `check` compares them with the kernel's headers, and explains the notation.

#[cfg(test)]
pub(crate) mod check;
mod opcode;

pub(crate) use opcode::{Opcode, opcodes};

/// The position of a field within its structure.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    /// Byte offset of the field, or of the word that holds it.
    pub offset: usize,
    /// The number of the field's lowest bit within its word.
    low: u32,
    width: u32,
    #[cfg(test)]
    in_word: bool,
}

impl Field {
    /// `bits` is empty for a field that takes the whole size of `T`. Otherwise it has the field's
    /// one bit, or its highest and its lowest bit.
    pub const fn new<T: Value>(offset: usize, bits: &[u32], layout_size: usize) -> Field {
        let (low, width, bytes) = match *bits {
            [] => (0, 8 * T::SIZE as u32, T::SIZE),
            [bit] => (bit, 1, 4),
            [high, low] => (low, high - low + 1, 4),
            _ => panic!("a field has one bit range"),
        };
        assert!(offset + bytes <= layout_size, "field outside its layout");
        assert!(width as usize <= 8 * T::SIZE, "field wider than its type");
        assert!(bits.is_empty() || (offset.is_multiple_of(4) && low + width <= 32));
        Field {
            offset,
            low,
            width,
            #[cfg(test)]
            in_word: !bits.is_empty(),
        }
    }

    /// Offset of the byte that holds the lowest bit of a field within a word.
    pub const fn last_byte(self) -> usize {
        self.offset + 3 - self.low as usize / 8
    }

    #[inline(always)]
    fn mask(self) -> u32 {
        (u32::MAX >> (32 - self.width)) << self.low
    }

    /// The field's value within `word`, which is in host order.
    #[inline(always)]
    pub fn of(self, word: u32) -> u32 {
        (word & self.mask()) >> self.low
    }

    /// `value` moved to its place in a host-order word. Bits that do not fit are dropped.
    #[inline(always)]
    pub fn with(self, value: u32) -> u32 {
        (value << self.low) & self.mask()
    }
}

/// A type that a field can have.
pub(crate) trait Value: Sized {
    /// Size in bytes.
    const SIZE: usize;
    /// All bits clear.
    const ZERO: Self;

    fn get(bytes: &[u8], field: Field) -> Self;
    fn put(&self, bytes: &mut [u8], field: Field);
}

/// A structure declared with [`layout!`].
pub(crate) trait Layout: Value {
    /// Panics if `bytes` is shorter than the layout.
    fn decode(bytes: &[u8]) -> Self;

    /// Writes the declared fields and leaves all other bits as they are.
    fn encode(&self, bytes: &mut [u8]);

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; Self::SIZE];
        self.encode(&mut bytes);
        bytes
    }

    #[inline(always)]
    fn to_array<const N: usize>(&self) -> [u8; N] {
        const { assert!(N == Self::SIZE) };
        let mut bytes = [0; N];
        self.encode(&mut bytes);
        bytes
    }
}

impl<const N: usize> Value for [u8; N] {
    const SIZE: usize = N;
    const ZERO: Self = [0; N];

    #[inline(always)]
    fn get(bytes: &[u8], field: Field) -> Self {
        let mut array = [0; N];
        array.copy_from_slice(&bytes[field.offset..][..N]);
        array
    }

    #[inline(always)]
    fn put(&self, bytes: &mut [u8], field: Field) {
        bytes[field.offset..][..N].copy_from_slice(self);
    }
}

impl Value for u64 {
    const SIZE: usize = 8;
    const ZERO: Self = 0;

    #[inline(always)]
    fn get(bytes: &[u8], field: Field) -> Self {
        u64::from_be_bytes(Value::get(bytes, field))
    }

    #[inline(always)]
    fn put(&self, bytes: &mut [u8], field: Field) {
        self.to_be_bytes().put(bytes, field);
    }
}

macro_rules! word_values {
    ($($type:ty = $zero:expr, $narrow:expr;)*) => {$(
        impl Value for $type {
            const SIZE: usize = size_of::<$type>();
            const ZERO: Self = $zero;

            #[inline(always)]
            fn get(bytes: &[u8], field: Field) -> Self {
                $narrow(field.of(u32::from_be_bytes(Value::get(bytes, field))))
            }

            #[inline(always)]
            fn put(&self, bytes: &mut [u8], field: Field) {
                let others = u32::from_be_bytes(Value::get(bytes, field)) & !field.mask();
                (others | field.with(*self as u32)).to_be_bytes().put(bytes, field);
            }
        }
    )*};
}

word_values! {
    bool = false, |word| word != 0;
    u8 = 0, |word| word as u8;
    u16 = 0, |word| word as u16;
    u32 = 0, |word| word;
    i32 = 0, |word| word as i32;
}

/// Declares structures, and for each field a [`Field`] constant of the same name.
macro_rules! layout {
    ($(
        $(#[$doc:meta])*
        $name:ident[$size:literal] = $upstream:literal {$(
            $(#[$field_doc:meta])*
            $field:ident: $type:tt
                @ $offset:literal $([$high:literal $(: $low:literal)?])? $(= $alias:literal)?
        ),* $(,)?}
    )*) => {
      #[cfg(test)]
      #[allow(dead_code)]
      pub(crate) const DECLARED: &[$crate::layout::check::Declared] = &[$(
        $crate::layout::check::Declared {
            name: stringify!($name),
            size: $size,
            upstream: $upstream,
            fields: &[$((stringify!($field), $name::$field, concat!($($alias)?)),)*],
        },
      )*];
      $(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) struct $name {$(
            $(#[$field_doc])*
            pub $field: $type,
        )*}

        #[allow(non_upper_case_globals)]
        impl $name {$(
            pub const $field: $crate::layout::Field =
                $crate::layout::Field::new::<$type>($offset, &[$($high $(, $low)?)?], $size);
        )*}

        impl $crate::layout::Layout for $name {
            #[inline(always)]
            fn decode(_bytes: &[u8]) -> Self {
                Self {$($field: $crate::layout::Value::get(_bytes, Self::$field),)*}
            }

            #[inline(always)]
            fn encode(&self, _bytes: &mut [u8]) {
                $($crate::layout::Value::put(&self.$field, _bytes, Self::$field);)*
            }
        }

        impl $crate::layout::Value for $name {
            const SIZE: usize = $size;
            const ZERO: Self = Self {$($field: <$type as $crate::layout::Value>::ZERO,)*};

            #[inline(always)]
            fn get(bytes: &[u8], field: $crate::layout::Field) -> Self {
                $crate::layout::Layout::decode(&bytes[field.offset..])
            }

            #[inline(always)]
            fn put(&self, bytes: &mut [u8], field: $crate::layout::Field) {
                $crate::layout::Layout::encode(self, &mut bytes[field.offset..]);
            }
        }
    )*};
}
pub(crate) use layout;

#[cfg(test)]
mod tests {
    use super::*;

    layout! {
        Inner[0x04] = "" {
            flag: bool @ 0x00[30],
        }
        Outer[0x14] = "" {
            number: u32 @ 0x00[23:0],
            inner: Inner @ 0x04,
            address: u64 @ 0x08,
            count: i32 @ 0x10[31:0],
        }
    }

    #[test]
    fn encoding_is_big_endian_and_keeps_undeclared_bits() {
        let value = Outer {
            number: 0x01_0203,
            inner: Inner { flag: false },
            address: 0x1112_1314_1516_1718,
            count: -2,
        };
        let mut bytes = [0xff; 0x14];
        value.encode(&mut bytes);
        assert_eq!(bytes[..8], [0xff, 1, 2, 3, 0xbf, 0xff, 0xff, 0xff]);
        assert_eq!(bytes[8..12], [0x11, 0x12, 0x13, 0x14]);
        assert_eq!(bytes[16..], [0xff, 0xff, 0xff, 0xfe]);
        assert_eq!(Outer::decode(&bytes), value);
    }

    #[test]
    fn a_wide_value_cannot_spill_into_its_neighbour() {
        let value = Outer {
            number: u32::MAX,
            ..Outer::ZERO
        };
        assert_eq!(value.to_bytes()[..4], [0, 0xff, 0xff, 0xff]);
    }
}
