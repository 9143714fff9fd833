//! What a send queue sends through: a transport domain and, under a LAG, a port.

use super::Mlx5;
use super::command::{Call, Outcome, ensure};
use super::lag::PORTS;
use super::layout::{create_tis_in, general, modify_tis_in, tisc};
use super::objects::Kind;

#[derive(Clone, Copy)]
pub struct Tis {
    pub transport_domain: u32,
    /// A port, from 1. Zero leaves the choice to the card.
    pub affinity: u32,
    /// Whether the LAG's remap passes it by.
    pub strict: bool,
}

impl Mlx5 {
    fn read_affinity(&self, context: &[u8]) -> Outcome<u32> {
        let affinity = tisc::lag_tx_port_affinity.get(context);
        let ports = self.caps.general(general::num_lag_ports).min(PORTS);
        ensure!(
            affinity <= ports,
            BadParameter,
            "lag_tx_port_affinity is {affinity}, and num_lag_ports is {ports}"
        );
        ensure!(
            affinity == 0
                || self.card_lag().is_some()
                || self.caps.has(general::lag_tx_port_affinity),
            BadParameter,
            "this card takes a lag_tx_port_affinity only while it has a LAG"
        );
        Ok(affinity)
    }

    fn read_strictness(&self, context: &[u8]) -> Outcome<bool> {
        let strict = tisc::strict_lag_tx_port_affinity.is_set(context);
        ensure!(
            !strict || self.caps.has(general::lag_master),
            BadParameter,
            "strict_lag_tx_port_affinity needs lag_master"
        );
        Ok(strict)
    }

    pub(super) fn create_tis(&mut self, call: &mut Call) -> Outcome {
        let context = &call.input[create_tis_in::ctx..];
        let tis = Tis {
            transport_domain: tisc::transport_domain.get(context),
            affinity: self.read_affinity(context)?,
            strict: self.read_strictness(context)?,
        };
        let tisn = self.create(call, Kind::Tis, &[(Kind::Td, tis.transport_domain)])?;
        self.live.tises.insert(tisn, tis);
        Ok(())
    }

    pub(super) fn modify_tis(&mut self, call: &mut Call) -> Outcome {
        let tisn = modify_tis_in::tisn.get(call.input);
        let context = &call.input[modify_tis_in::ctx..];
        let mut tis = *self.live.tises.named(Kind::Tis, tisn)?;
        if modify_tis_in::lag_tx_port_affinity.is_set(call.input) {
            tis.affinity = self.read_affinity(context)?;
        }
        if modify_tis_in::strict_lag_tx_port_affinity.is_set(call.input) {
            tis.strict = self.read_strictness(context)?;
        }
        self.live.tises.insert(tisn, tis);
        Ok(())
    }
}
