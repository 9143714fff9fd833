//! What a send queue sends through: a transport domain and, under a LAG, a port.

use super::caps::{Caps, LAG_PORTS};
use super::command::{Call, Outcome, ensure};
use super::lag::LagState;
use super::layout::{create_tis_in, general, modify_tis_in, tisc};
use super::registry::{Kind, Registry};
use super::table::ObjectTable;

#[derive(Clone, Copy)]
pub struct Tis {
    pub transport_domain: u32,
    /// A port, from 1. Zero leaves the choice to the card.
    pub affinity: u32,
    /// Whether the LAG's remap passes it by.
    pub strict: bool,
}

/// The TISes of a function, by TISN.
pub type TisTable = ObjectTable<Tis>;

fn parse_affinity(context: &[u8], caps: &Caps, lag: &LagState) -> Outcome<u32> {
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

fn parse_strict_affinity(context: &[u8], caps: &Caps) -> Outcome<bool> {
    let strict = tisc::strict_lag_tx_port_affinity.is_set(context);
    ensure!(
        !strict || caps.has(general::lag_master),
        BadParameter,
        "strict_lag_tx_port_affinity needs lag_master"
    );
    Ok(strict)
}

impl TisTable {
    pub fn create(
        &mut self,
        call: &mut Call,
        caps: &Caps,
        registry: &mut Registry,
        lag: &LagState,
    ) -> Outcome {
        let context = &call.input[create_tis_in::ctx..];
        let tis = Tis {
            transport_domain: tisc::transport_domain.get(context),
            affinity: parse_affinity(context, caps, lag)?,
            strict: parse_strict_affinity(context, caps)?,
        };
        let tisn = registry.create(call, Kind::Tis, &[(Kind::Td, tis.transport_domain)], caps)?;
        self.insert(tisn, tis);
        Ok(())
    }

    pub fn modify(&mut self, call: &mut Call, caps: &Caps, lag: &LagState) -> Outcome {
        let tisn = modify_tis_in::tisn.get(call.input);
        let context = &call.input[modify_tis_in::ctx..];
        let mut tis = *self.named(Kind::Tis, tisn)?;
        if modify_tis_in::lag_tx_port_affinity.is_set(call.input) {
            tis.affinity = parse_affinity(context, caps, lag)?;
        }
        if modify_tis_in::strict_lag_tx_port_affinity.is_set(call.input) {
            tis.strict = parse_strict_affinity(context, caps)?;
        }
        self.insert(tisn, tis);
        Ok(())
    }
}
