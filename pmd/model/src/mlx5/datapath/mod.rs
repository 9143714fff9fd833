//! TODO

pub mod ethernet;
pub mod lag;
pub mod qp;
pub mod receive;
pub mod send;
pub mod umr;
pub mod wqe;
