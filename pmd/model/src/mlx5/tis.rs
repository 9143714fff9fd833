//! Transport interface send (TIS) objects. A TIS gives its SQs a transport domain and, under a LAG,
//! a port.

use super::caps::{Caps, LAG_PORTS};
use super::command::{Command, CommandResult, ensure};
use super::lag::LagState;
use super::layout::{create_tis_in, general, modify_tis_in, object, query_tis_out, tisc};
use super::registry::{ObjectType, Registry};
use super::table::ObjectTable;

#[derive(Clone, Copy)]
pub struct Tis {
    pub transport_domain: u32,
    /// The port that it sends on under a LAG, counted from 1. Zero leaves the choice to the card.
    pub affinity: u32,
    /// Whether the affinity ignores the LAG's port remap.
    pub strict: bool,
}

/// The TISes of a function, by TISN.
pub type TisTable = ObjectTable<Tis>;

fn parse_affinity(context: &[u8], caps: &Caps, lag: &LagState) -> CommandResult<u32> {
    let affinity = tisc::lag_tx_port_affinity.get(context);
    let ports = caps.general(general::num_lag_ports).min(LAG_PORTS);
    ensure!(
        affinity <= ports,
        BadParameter,
        "lag_tx_port_affinity is {affinity}, and num_lag_ports is {ports}"
    );
    ensure!(
        affinity == 0 || lag.card_lag().is_some() || caps.has(general::lag_tx_port_affinity),
        BadParameter,
        "this card takes a lag_tx_port_affinity only while it has a LAG"
    );
    Ok(affinity)
}

fn parse_strict_affinity(context: &[u8], caps: &Caps) -> CommandResult<bool> {
    let strict = tisc::strict_lag_tx_port_affinity.is_set(context);
    ensure!(
        !strict || caps.has(general::lag_master),
        BadParameter,
        "strict_lag_tx_port_affinity needs lag_master"
    );
    Ok(strict)
}

impl TisTable {
    /// Executes CREATE_TIS.
    pub fn create(
        &mut self,
        cmd: &mut Command,
        caps: &Caps,
        registry: &mut Registry,
        lag: &LagState,
    ) -> CommandResult {
        let context = &cmd.input[create_tis_in::ctx..];
        let tis = Tis {
            transport_domain: tisc::transport_domain.get(context),
            affinity: parse_affinity(context, caps, lag)?,
            strict: parse_strict_affinity(context, caps)?,
        };
        let tisn = registry.create(
            cmd,
            ObjectType::Tis,
            &[(ObjectType::Td, tis.transport_domain)],
            caps,
        )?;
        self.insert(tisn, tis);
        Ok(())
    }

    /// Executes QUERY_TIS.
    pub fn query(&mut self, cmd: &mut Command) -> CommandResult {
        let tis = self.require_mut(ObjectType::Tis, object::id.get(cmd.input))?;
        let context = &mut cmd.output[query_tis_out::ctx..];
        tisc::strict_lag_tx_port_affinity.set(context, tis.strict.into());
        tisc::lag_tx_port_affinity.set(context, tis.affinity);
        tisc::transport_domain.set(context, tis.transport_domain);
        Ok(())
    }

    /// Executes MODIFY_TIS.
    pub fn modify(&mut self, cmd: &mut Command, caps: &Caps, lag: &LagState) -> CommandResult {
        let tisn = modify_tis_in::tisn.get(cmd.input);
        let context = &cmd.input[modify_tis_in::ctx..];
        let mut tis = *self.require_mut(ObjectType::Tis, tisn)?;
        if modify_tis_in::lag_tx_port_affinity.is_set(cmd.input) {
            tis.affinity = parse_affinity(context, caps, lag)?;
        }
        if modify_tis_in::strict_lag_tx_port_affinity.is_set(cmd.input) {
            tis.strict = parse_strict_affinity(context, caps)?;
        }
        self.insert(tisn, tis);
        Ok(())
    }
}
