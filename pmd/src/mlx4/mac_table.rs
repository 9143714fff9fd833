//! A port's table of its own unicast addresses.

use std::sync::Arc;

use super::layout::opcode::{QUERY_PORT, SET_PORT};
use super::layout::port::*;
use crate::error::{Resource, Result};
use crate::ether::MacAddress;
use crate::icm::{Command, Hca, Object};
use crate::layout::Layout;
use crate::object::{CommandInterface, Dependencies};

pub(super) struct MacTable {
    /// The addresses in the table, and an object that empties it when it is dropped.
    entries: Option<(Vec<MacAddress>, Object)>,
    size: usize,
    port: u8,
    hca: Arc<Hca>,
}

impl MacTable {
    pub fn new(hca: &Arc<Hca>, port: u8) -> Result<MacTable> {
        let caps: QueryPortOut = hca.query(&Command::new(QUERY_PORT).modifier(port.into()))?;
        Ok(MacTable {
            entries: None,
            size: 1 << caps.log_macs,
            port,
            hca: hca.clone(),
        })
    }

    /// Replaces the whole table, unless it has these addresses already.
    pub fn set(&mut self, addresses: Vec<MacAddress>) -> Result<()> {
        if (self.entries.as_ref()).is_some_and(|(current, _)| *current == addresses) {
            return Ok(());
        }
        let (hca, limit) = (&self.hca, self.size);
        if addresses.len() > limit {
            let what = format!("the port has room for {limit} unicast addresses, its own included");
            return Err(hca.function.exhausted(Resource::UnicastAddresses, what));
        }
        let table = |addresses: &[MacAddress]| {
            let entry = |&MacAddress(mac)| MacEntry { valid: true, mac }.to_bytes();
            Command::new(SET_PORT)
                .op_mod(ETHERNET)
                .modifier(setting(MAC_TABLE, self.port))
                .bytes(addresses.iter().flat_map(entry).collect())
        };
        hca.run(&table(&addresses))?;
        let clear_on_drop = match self.entries.take() {
            Some((_, clear_on_drop)) => clear_on_drop,
            None => Object::new(hca, Ok((0, table(&[]))), Dependencies::default())?,
        };
        self.entries = Some((addresses, clear_on_drop));
        Ok(())
    }
}
