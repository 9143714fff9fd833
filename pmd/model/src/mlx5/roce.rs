//! The RoCE commands that Linux's `mlx5_ib` sends before it registers memory. The model checks and
//! stores their settings, but no RoCE packet ever arrives.

use std::collections::BTreeSet;

use super::caps::Caps;
use super::command::{Command, CommandResult, ensure};
use super::layout::{
    general, query_hca_vport_pkey_in, query_hca_vport_pkey_out, rdma, set_roce_address_in,
};

const ROCE_V1: u32 = 0;
const ROCE_V2: u32 = 2;
const IPV6: u32 = 1;
const DEFAULT_PARTITION: u32 = 0xffff;

/// The indices in use in the table of RoCE addresses (GIDs).
#[derive(Default)]
pub struct RoceAddresses(BTreeSet<u32>);

impl RoceAddresses {
    /// Executes SET_ROCE_ADDRESS. An address of all zeros clears the entry.
    pub fn set(&mut self, cmd: &mut Command, caps: &Caps) -> CommandResult {
        use set_roce_address_in as address;
        ensure!(caps.has(general::roce), BadOpcode, "this card has no RoCE");
        let index = address::roce_address_index.get(cmd.input);
        ensure!(
            index < caps.rdma(rdma::roce_address_table_size),
            BadIndex,
            "the table has no entry {index}"
        );
        let (version, network) = (
            address::roce_version.get(cmd.input),
            address::roce_l3_type.get(cmd.input),
        );
        ensure!(
            matches!(version, ROCE_V1 | ROCE_V2) && network <= IPV6,
            BadParameter,
            "there is no RoCE version {version} over network type {network}"
        );
        let gid = address::source_l3_address.bytes(cmd.input);
        match gid.iter().any(|&byte| byte != 0) {
            true => self.0.insert(index),
            false => self.0.remove(&index),
        };
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|index| format!("RoCE address {index}"))
    }
}

/// Executes QUERY_HCA_VPORT_PKEY. RoCE has only the default partition.
pub fn query_pkey(cmd: &mut Command) -> CommandResult {
    let index = query_hca_vport_pkey_in::pkey_index.get(cmd.input);
    ensure!(index == 0, BadIndex, "there is no partition key {index}");
    query_hca_vport_pkey_out::pkey.set(cmd.output, DEFAULT_PARTITION);
    Ok(())
}

/// Executes QUERY_CONG_STATISTICS. The counters concern RoCE traffic, so all are zero.
pub fn query_cong_statistics(caps: &Caps) -> CommandResult {
    ensure!(
        caps.has(general::cc_query_allowed),
        BadOpcode,
        "this function may not query congestion control"
    );
    Ok(())
}
