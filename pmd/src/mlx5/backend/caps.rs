//! The capabilities of a function, as QUERY_HCA_CAP gave them when it was opened.

use crate::mlx5::layout::caps::*;

pub(crate) struct HcaCaps {
    /// The firmware's version.
    pub version: String,
    pub general: GeneralCaps,
    /// All zeroes on a card without this page.
    pub general_2: GeneralCaps2,
    pub ethernet: EthernetCaps,
    pub flow_table: FlowTableProperties,
    /// On a card without RoCE, only the clocks that a queue pair can have.
    pub roce: RoceCaps,
}
