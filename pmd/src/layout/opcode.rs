//! Firmware commands, each with its name for messages.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Opcode {
    pub code: u16,
    pub name: &'static str,
}

macro_rules! opcodes {
    ($($name:ident = $code:literal,)*) => {
        $(pub(crate) const $name: $crate::layout::Opcode =
            $crate::layout::Opcode { code: $code, name: stringify!($name) };)*

        #[cfg(test)]
        pub(crate) const ALL: &[$crate::layout::Opcode] = &[$($name),*];
    };
}
pub(crate) use opcodes;
