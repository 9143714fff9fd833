//! The L2 table of the port's switch, which leads unicast addresses to a function. On a function
//! that manages the switch, unicast frames arrive only for addresses in this table.

use super::caps::Caps;
use super::command::{Command, CommandResult, ensure};
use super::layout::{delete_l2_table_entry_in, general, set_l2_table_entry_in};
use crate::layout::array;

/// The unicast addresses that the port's switch leads to this function, each with its index.
#[derive(Default)]
pub struct L2Table(Vec<(u32, [u8; 6])>);

impl L2Table {
    /// Executes SET_L2_TABLE_ENTRY.
    pub fn set_entry(&mut self, cmd: &mut Command, caps: &Caps) -> CommandResult {
        ensure!(
            caps.manages_l2_table(),
            BadOpcode,
            "only the switch's manager has an L2 table"
        );
        let index = set_l2_table_entry_in::table_index.get(cmd.input);
        ensure!(
            index < 1 << caps.general(general::log_max_l2_table),
            BadIndex,
            "index {index} is outside the table"
        );
        self.0.retain(|&(known, _)| known != index);
        self.0.push((
            index,
            array(set_l2_table_entry_in::mac_address.bytes(cmd.input), 2),
        ));
        Ok(())
    }

    /// Executes DELETE_L2_TABLE_ENTRY.
    pub fn delete_entry(&mut self, cmd: &mut Command) -> CommandResult {
        let index = delete_l2_table_entry_in::table_index.get(cmd.input);
        ensure!(
            self.0.iter().any(|&(known, _)| known == index),
            BadIndex,
            "there is no entry {index}"
        );
        self.0.retain(|&(known, _)| known != index);
        Ok(())
    }

    #[inline]
    pub fn contains(&self, address: [u8; 6]) -> bool {
        self.0.iter().any(|&(_, known)| known == address)
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.0
            .iter()
            .map(|(index, _)| format!("L2 table entry {index}"))
    }
}
