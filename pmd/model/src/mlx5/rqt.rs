//! RQ tables (RQTs): the indirection tables that map an RSS hash to an RQ.

use super::caps::Caps;
use super::command::{Command, CommandResult, ensure};
use super::layout::{create_rqt_in, general, modify_rqt_in, rqtc};
use super::registry::{ObjectId, ObjectType, Registry};
use super::table::ObjectTable;
use crate::layout::be32;

pub struct Rqt {
    max_size: u32,
    queues: Vec<u32>,
}

/// The RQTs of a function, by RQTN.
pub type RqtTable = ObjectTable<Rqt>;

/// Parses the RQ list of CREATE_RQT or MODIFY_RQT. Also returns the RQs as dependencies.
fn parse_rqns(cmd: &Command, max_size: u32) -> CommandResult<(Vec<u32>, Vec<ObjectId>)> {
    let size = rqtc::rqt_actual_size.at(create_rqt_in::ctx).get(cmd.input);
    ensure!(
        size.is_power_of_two() && size <= max_size,
        BadParameter,
        "the size is {size}, not a power of two up to {max_size}"
    );
    let queues: Vec<u32> = cmd
        .list(create_rqt_in::SIZE, size as usize, 4)?
        .map(|entry| be32(entry, 0))
        .collect();
    let dependencies = queues.iter().map(|&rqn| (ObjectType::Rq, rqn)).collect();
    Ok((queues, dependencies))
}

impl RqtTable {
    /// Executes CREATE_RQT.
    pub fn create(
        &mut self,
        cmd: &mut Command,
        caps: &Caps,
        registry: &mut Registry,
    ) -> CommandResult {
        let max_size = rqtc::rqt_max_size.at(create_rqt_in::ctx).get(cmd.input);
        let limit = 1u32 << caps.general(general::log_max_rqt_size);
        ensure!(
            max_size <= limit,
            BadParameter,
            "the table has room for {max_size} queues, and this card for {limit}"
        );
        let (queues, dependencies) = parse_rqns(cmd, max_size)?;
        let rqtn = registry.create(cmd, ObjectType::Rqt, &dependencies, caps)?;
        self.insert(rqtn, Rqt { max_size, queues });
        Ok(())
    }

    /// Executes MODIFY_RQT.
    pub fn modify(&mut self, cmd: &mut Command, registry: &mut Registry) -> CommandResult {
        let rqtn = modify_rqt_in::rqtn.get(cmd.input);
        let rqt = self.require_mut(ObjectType::Rqt, rqtn)?;
        if modify_rqt_in::rqn_list.is_set(cmd.input) {
            let (queues, dependencies) = parse_rqns(cmd, rqt.max_size)?;
            registry.set_dependencies((ObjectType::Rqt, rqtn), &dependencies)?;
            rqt.queues = queues;
        }
        Ok(())
    }
}

impl Rqt {
    /// Returns the RQN that the low bits of an RSS hash select.
    #[inline]
    pub fn rqn_for(&self, hash: u32) -> u32 {
        self.queues[hash as usize & (self.queues.len() - 1)]
    }
}
