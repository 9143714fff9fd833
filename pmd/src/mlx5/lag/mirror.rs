//! Opening the second port to the bond's addresses.
//!
//! A frame has to pass the address table and the vport of the port where it arrives. Linux's bonding
//! gives every member the bond's addresses too.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::Result;
use crate::ether::{MacAddress, RxMode};
use crate::mlx5::backend::Backend;
use crate::mlx5::backend::Object;
use crate::mlx5::layout::port::{LIST_MULTICAST, LIST_UNICAST};
use crate::mlx5::vport;

pub(in crate::mlx5) struct SecondPortFilter {
    rx_mode: RxMode,
    /// By their places in the port's address table.
    claims: BTreeMap<u32, (MacAddress, Option<Object>)>,
    backend: Arc<dyn Backend>,
}

impl SecondPortFilter {
    pub fn create(backend: &Arc<dyn Backend>, rx_mode: RxMode) -> Result<SecondPortFilter> {
        let mut mirror = SecondPortFilter {
            rx_mode: rx_mode.clone(),
            claims: BTreeMap::new(),
            backend: backend.clone(),
        };
        mirror.enforce(&rx_mode).map(|()| mirror)
    }

    /// Makes a change here and then, by `on_first`, on the first port. If either fails, this port
    /// goes back to what it admitted before.
    pub fn change(
        &mut self,
        edit: impl FnOnce(&mut RxMode),
        on_first: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut wanted = self.rx_mode.clone();
        edit(&mut wanted);
        let outcome = self.enforce(&wanted).and_then(|()| on_first());
        if outcome.is_ok() {
            self.rx_mode = wanted;
        } else if let Err(error) = self.enforce(&self.rx_mode.clone()) {
            log_warn!("cannot restore the filters of the bond's second port: {error}");
        }
        outcome
    }

    /// Adds before it removes, so that no frame for an address that stays is lost.
    fn enforce(&mut self, rx_mode: &RxMode) -> Result<()> {
        let (backend, unicast) = (&self.backend, rx_mode.unicast());
        for &address in &unicast {
            if !self.claims.values().any(|claim| claim.0 == address) {
                let taken = self.claims.keys().zip(0..);
                let place = taken.take_while(|&(&place, nth)| place == nth).count() as u32;
                let claim = vport::claim_address(backend, place, address)?;
                self.claims.insert(place, (address, claim));
            }
        }
        vport::set_addresses(backend, LIST_UNICAST, &unicast)?;
        vport::set_addresses(backend, LIST_MULTICAST, &rx_mode.multicast())?;
        let all_multicast = rx_mode.filters.all_multicast;
        vport::set_promiscuous(backend, rx_mode.promiscuous, all_multicast)?;
        let unwanted = (self.claims).extract_if(.., |_, (address, _)| !unicast.contains(address));
        let mut claims = unwanted.filter_map(|(_, (_, claim))| claim);
        claims.try_for_each(|mut claim| claim.destroy())
    }
}
