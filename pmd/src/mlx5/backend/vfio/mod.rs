//! The back end that owns the whole function: it resets it, gives firmware its pages, reads its
//! events and watches its health.

mod backend;
mod events;
mod health;
mod lifecycle;
mod pages;
mod queue;
mod registers;
mod session;
#[cfg(test)]
mod tests;

pub(crate) use backend::Vfio;
