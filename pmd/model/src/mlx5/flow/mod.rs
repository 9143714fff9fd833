//! TODO

pub mod counter;
pub mod demux;
pub mod entry;
pub mod group;
pub mod matching;
pub mod steering;
pub mod table;
pub mod walk;
pub mod watch;
