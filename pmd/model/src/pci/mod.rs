//! PCI configuration space: [`image`] builds its bytes, and [`space`] makes them behave.

mod image;
#[cfg(test)]
mod reference;
pub mod registers;
mod space;
mod vpd;

pub use self::image::{FunctionKind, Identity};
pub use self::registers::VENDOR;
pub use self::space::ConfigSpace;
pub use self::vpd::Vpd;
