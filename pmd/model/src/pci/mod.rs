//! PCI configuration space: [`image`] builds its bytes, and [`space`] makes them behave.

mod image;
pub mod registers;
pub mod space;
mod vpd;

pub use self::image::{FunctionKind, Identity};
pub use self::registers::VENDOR;
pub use self::space::ConfigSpace;
pub use self::vpd::Vpd;
